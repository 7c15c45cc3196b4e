//! What the name of an iterator says of its place in a pipeline.

/// The parts of an iterator's name, with the numbers of inputs that come and go replaced by `*`.
pub(super) fn stage_path(name: &str) -> Option<Vec<String>> {
    let part = |part: &str| match part.split_once('[') {
        Some((kind, _)) if ["Interleave", "FlatMap", "Repeat"].iter().any(|word| kind.contains(word)) => {
            format!("{kind}[*]")
        }
        _ => part.to_owned(),
    };
    let with_owner = |own: &str| owner_of(own).map(Into::into).into_iter().chain([part(own)]);
    name.starts_with("Iterator::").then(|| name.split("::").flat_map(with_owner).collect())
}

/// A cache or a snapshot calls a helper, which is named as if it stood beside that stage and not below it.
fn owner_of(part: &str) -> Option<&str> {
    match part {
        "SnapshotWriter" | "SnapshotReader" | "SnapshotPassthrough" => Some("Snapshot"),
        _ => part.strip_suffix("Impl").filter(|owner| owner.ends_with("Cache")),
    }
}

/// The name that a path has in the profile.
pub(super) fn stage_name(path: &[String]) -> String {
    let is_added = |place: usize| path.get(place + 1).is_some_and(|next| owner_of(next).is_some());
    (0..path.len()).filter(|&place| !is_added(place)).map(|place| path[place].as_str()).collect::<Vec<_>>().join("::")
}

/// An input's name has its consumer's with an index added, as in `Zip[1]::Map`.
pub(super) fn reads_from(consumer: &[String], input: &[String]) -> bool {
    consumer.len() < input.len() && consumer.iter().zip(input).all(|(ours, theirs)| theirs.starts_with(ours.as_str()))
}

/// The names of the stages above one, nearest first.
pub(super) fn consumer_names(input: &[String]) -> impl Iterator<Item = Vec<String>> {
    (1..input.len()).rev().flat_map(|length| {
        let last = &input[length - 1];
        let above = &input[..length - 1];
        [last.as_str(), last.split('[').next().unwrap_or(last)].map(|last| [above, &[last.to_owned()]].concat())
    })
}
