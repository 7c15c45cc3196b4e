//! Writing an object, which appears whole or not at all.

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, stream::FuturesUnordered};
use object_store::{MultipartUpload, ObjectMeta, ObjectStoreExt, PutMode, UpdateVersion};

use super::address::Address;
use super::client::{explain, wait};
use super::fetch::RemoteFile;
use crate::store::atomic::{Existing, are_equal};
use crate::store::{Progress, Refusal, Source};

/// Larger objects go in parts, which are retried one by one. S3 and Cloud Storage ask for 5 MiB or more.
const PART_BYTES: u64 = 8 << 20;
/// The limit of S3 and of Cloud Storage.
const MOST_PARTS: u64 = 10_000;
const PARALLEL_PARTS: usize = 4;

/// The place of an object in a bucket that can be reached.
pub(in crate::store) struct Upload {
    address: Address,
    /// What was there when the place was checked.
    old: Option<ObjectMeta>,
    /// Whether the new bytes are made from the old ones.
    is_update: bool,
}

impl Upload {
    pub fn new(address: Address) -> Result<Self> {
        ensure!(!address.key.as_ref().is_empty() && !address.has_children()?, "it is a directory");
        Ok(Self { old: address.metadata()?, address, is_update: false })
    }

    pub fn old_size_bytes(&self) -> Option<u64> {
        Some(self.old.as_ref()?.size)
    }

    /// The object's bytes, or none if there is no object.
    pub fn read_for_update(&mut self) -> Result<Vec<u8>> {
        self.is_update = true;
        if self.old.is_none() {
            return Ok(Vec::new());
        }
        let old = RemoteFile::open(self.address.clone(), &Progress::default())?;
        Ok(old.load(0..old.size_bytes())?.into_owned())
    }

    fn update(&self, bytes: &Source) -> Result<()> {
        use object_store::Error::{AlreadyExists, Precondition};

        let store = self.address.store()?;
        let version = |old: &ObjectMeta| UpdateVersion { e_tag: old.e_tag.clone(), version: old.version.clone() };
        let mode = self.old.as_ref().map(version).map_or(PutMode::Create, PutMode::Update);
        let payload = bytes.load(0..bytes.size_bytes())?.into_owned().into();
        match wait(async { Ok(store.put_opts(&self.address.key, payload, mode.into()).await) })? {
            Err(AlreadyExists { .. } | Precondition { .. }) => {
                bail!("another process has changed it in the meantime. Run the command again")
            }
            outcome => outcome.map(drop).map_err(|error| explain(&self.address, &error)),
        }
    }

    pub fn publish(&self, bytes: &Source, existing: Existing) -> Result<()> {
        if self.is_update {
            return self.update(bytes);
        }
        // Not every server honours a condition, and an upload in parts takes none.
        let is_taken = existing == Existing::RefuseIfDifferent && self.address.metadata()?.is_some();
        if is_taken || !self.send(bytes, existing)? {
            let old = RemoteFile::open(self.address.clone(), &Progress::default())?;
            let size_bytes = bytes.size_bytes();
            let is_same =
                old.size_bytes() == size_bytes && are_equal(bytes.reader(0..size_bytes), old.reader(0..size_bytes))?;
            ensure!(is_same, Refusal::OtherData);
        }
        Ok(())
    }

    /// Returns false if the name was taken in the meantime.
    fn send(&self, bytes: &Source, existing: Existing) -> Result<bool> {
        let store = self.address.store()?;
        let key = &self.address.key;
        let failed = |error| explain(&self.address, &error);
        wait(async {
            if bytes.size_bytes() <= PART_BYTES {
                let mode = if existing == Existing::Replace { PutMode::Overwrite } else { PutMode::Create };
                let payload = bytes.load(0..bytes.size_bytes())?.into_owned().into();
                return match store.put_opts(key, payload, mode.into()).await {
                    Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                    outcome => outcome.map(|_| true).map_err(failed),
                };
            }
            let mut upload = store.put_multipart(key).await.map_err(failed)?;
            let outcome = self.send_parts(bytes, &mut *upload).await;
            if outcome.is_err() {
                // Parts cost money until then. The first error is the one to tell.
                let _ = upload.abort().await;
            }
            outcome.map(|()| true)
        })
    }

    async fn send_parts(&self, bytes: &Source, upload: &mut dyn MultipartUpload) -> Result<()> {
        let failed = |error| explain(&self.address, &error);
        let part_bytes = PART_BYTES.max(bytes.size_bytes().div_ceil(MOST_PARTS));
        let mut sending = FuturesUnordered::new();
        for start in (0..bytes.size_bytes()).step_by(part_bytes as usize) {
            if sending.len() == PARALLEL_PARTS {
                sending.next().await.transpose().map_err(failed)?;
            }
            let part = bytes.load(start..bytes.size_bytes().min(start + part_bytes))?.into_owned();
            sending.push(upload.put_part(part.into()));
        }
        while sending.next().await.transpose().map_err(failed)?.is_some() {}
        upload.complete().await.map(drop).map_err(failed)
    }
}
