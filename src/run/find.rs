//! Turning the paths that a user gives into profile files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashSet;
use walkdir::WalkDir;

/// In the order of preference, for a host that is stored in several forms.
const SUFFIXES: [&str; 5] = [".xplane.pb", ".xplane.pb.zst", ".xplane.pb.zstd", ".xplane.pb.gz", ".xplane.riegeli"];

#[derive(Default)]
pub(super) struct Found {
    pub files: Vec<PathBuf>,
    /// Run directories that were chosen among those of a log directory.
    pub picked: Vec<PathBuf>,
}

pub(super) fn find_profiles(paths: &[impl AsRef<Path>], accepts_modules: bool) -> Result<Found> {
    ensure!(!paths.is_empty(), "no profile was given");
    let mut found = Found::default();
    for path in paths.iter().map(AsRef::as_ref) {
        if !path.is_dir() || path == "-" {
            found.files.push(path.to_owned());
            continue;
        }
        let modules =
            || Some((path.to_owned(), module_files(path))).filter(|(_, files)| accepts_modules && !files.is_empty());
        let (directory, files) =
            latest_run(path).or_else(|error| modules().ok_or(error)).with_context(|| path.display().to_string())?;
        found.picked.extend((directory != path).then_some(directory));
        found.files.extend(files);
    }
    // A file that is named twice, as by a directory and by itself, is still one host.
    let mut seen = HashSet::default();
    found.files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    Ok(found)
}

/// The modules in a directory that XLA dumped to, or that XProf wrote to.
fn module_files(directory: &Path) -> Vec<PathBuf> {
    let is_module =
        |path: &PathBuf| [".hlo.pb", ".hlo_proto.pb"].iter().any(|suffix| path.to_string_lossy().ends_with(suffix));
    WalkDir::new(directory)
        .max_depth(1)
        .sort_by_file_name()
        .into_iter()
        .flatten()
        .map(|entry| entry.into_path())
        .filter(is_module)
        .collect()
}

/// The host in a file name of the form `HOST.xplane.pb`.
pub(super) fn host_of_file(path: &Path) -> Option<String> {
    split_file_name(path).map(|(host, _)| host).filter(|host| !host.is_empty())
}

fn split_file_name(path: &Path) -> Option<(String, usize)> {
    let name = path.file_name()?.to_string_lossy();
    // macOS leaves a "._NAME" file of attributes beside each file in archives and on foreign disks.
    let name = Some(name).filter(|name| !name.starts_with("._"))?;
    SUFFIXES.iter().enumerate().find_map(|(rank, suffix)| Some((name.strip_suffix(suffix)?.to_owned(), rank)))
}

/// The directory itself if it holds profiles, else the latest one below it that does.
fn latest_run(top: &Path) -> Result<(PathBuf, Vec<PathBuf>)> {
    let mut runs = profiles_by_directory(WalkDir::new(top).max_depth(1))?;
    if runs.is_empty() {
        runs = profiles_by_directory(WalkDir::new(top))?;
    }
    // Profilers name a run for its start. That survives a copy, which modification times often do not.
    let all_are_stamped = runs.keys().all(|directory| stamp(directory).is_some());
    let modified = |file: &PathBuf| file.metadata().and_then(|file| file.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
    let latest = runs.into_iter().max_by_key(|(directory, files)| {
        (stamp(directory).filter(|_| all_are_stamped), files.iter().map(modified).max())
    });
    match latest {
        Some(run) => Ok(run),
        None => bail!(
            "this folder holds no profile (*.xplane.pb) at any depth. Profilers write them to \
             LOGDIR/plugins/profile/RUN/ when the capture stops; give a file of another name by its path"
        ),
    }
}

fn profiles_by_directory(walk: WalkDir) -> Result<BTreeMap<PathBuf, Vec<PathBuf>>> {
    let mut hosts = BTreeMap::<(PathBuf, String), (usize, PathBuf)>::new();
    for entry in walk.follow_links(true) {
        let path = match entry {
            Ok(entry) if entry.file_type().is_dir() => continue,
            Ok(entry) => entry.into_path(),
            Err(error) if error.depth() == 0 => return Err(error.into()),
            // A link that loops, or a folder such as lost+found, is no run. A dangling profile fails when it is opened.
            Err(error) => error.path().map(Path::to_owned).unwrap_or_default(),
        };
        if let (Some((host, rank)), Some(directory)) = (split_file_name(&path), path.parent()) {
            let best = hosts.entry((directory.to_owned(), host)).or_insert((rank, path.clone()));
            *best = best.clone().min((rank, path));
        }
    }
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for ((directory, _), (_, path)) in hosts {
        runs.entry(directory).or_default().push(path);
    }
    Ok(runs)
}

/// The digits of a directory name of the form `2025_03_11_19_41_39`.
fn stamp(directory: &Path) -> Option<String> {
    let name = directory.file_name()?.to_str()?;
    let digits: String = name.chars().filter(|letter| !"_-:T ".contains(*letter)).collect();
    (digits.len() == 14 && digits.bytes().all(|byte| byte.is_ascii_digit())).then_some(digits)
}
