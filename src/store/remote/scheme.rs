//! Telling addresses such as `gs://bucket/logs` from paths, and what of them may be shown.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::store) enum Service {
    Google,
    Amazon,
    Azure,
    Web,
}

const SCHEMES: [(&str, Service); 5] = [
    ("gs", Service::Google),
    ("s3", Service::Amazon),
    ("az", Service::Azure),
    ("https", Service::Web),
    ("http", Service::Web),
];

/// The service, and what follows the scheme.
pub(super) fn split_scheme(path: &Path) -> Option<(Service, &str)> {
    let (scheme, rest) = path.to_str()?.split_once("://")?;
    SCHEMES.iter().find(|(known, _)| scheme.eq_ignore_ascii_case(known)).map(|(_, service)| (*service, rest))
}

/// Whether a path is in a bucket or on a web server.
pub(crate) fn is_address(path: &Path) -> bool {
    split_scheme(path).is_some()
}

/// A text without the user, the password and the query of any address in it.
pub(crate) fn without_secrets(text: &str) -> Cow<'_, str> {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        // A password can hold slashes, and a path can hold an at sign.
        Regex::new(r"://(?:[^\s/?]*:[^\s?]*@|[^\s/?]*@)?(?<place>[^\s?]*)(?:\?\S*[^\s:,'])?").expect("it is valid")
    });
    if text.contains("://") { ADDRESS.replace_all(text, "://$place") } else { text.into() }
}

/// A path as messages may show it.
pub(crate) fn shown_path(path: &Path) -> PathBuf {
    match path.to_str().filter(|_| is_address(path)) {
        // Within an address, white space does not end the query.
        Some(text) => without_secrets(text.split_once('?').map_or(text, |(place, _)| place)).into_owned().into(),
        None => path.to_owned(),
    }
}

pub(crate) fn has_secrets(path: &Path) -> bool {
    shown_path(path) != path
}
