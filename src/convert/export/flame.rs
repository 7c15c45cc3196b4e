//! Self time by Python function, scope and op, and by the host's calls, for flame graphs.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use foldhash::HashMap;
use prost::Message;

use crate::convert::ops::OpTime;
use crate::convert::scopes::scope_names;
use crate::convert::steps::StepOptions;
use crate::convert::{Explanation, Peaks, Questions, explain};
use crate::run::Run;
use crate::timeline::{Op, Side};
use proto::profile::{Function, Line, Location, Sample, ValueType};

mod proto {
    include!(concat!(env!("OUT_DIR"), "/pprof.rs"));
}

/// The root of the threads' calls. Their time includes that of the ops under `host`.
const THREADS: &str = "threads";

struct Stack<'s> {
    /// From the root.
    frames: Vec<&'s str>,
    /// That of the last frame.
    source: Option<&'s str>,
    occurrences: u64,
    self_ps: u128,
}

/// The ops and the calls that flame graphs are made of.
pub fn flame_stacks(run: &Run, options: &StepOptions) -> Result<Explanation> {
    let mut all = explain(run, options, Questions { stacks: true, ..Questions::default() }, Peaks::default())?;
    all.ops.ops.retain(|row| run.selection().wants_name(row.op.names()));
    if all.ops.ops.is_empty() {
        all.ops.notes.append(&mut all.lacks);
    }
    Ok(all)
}

fn stacks(all: &Explanation) -> impl Iterator<Item = Stack<'_>> {
    let ops = all.ops.ops.iter().map(|OpTime { op, time }| Stack {
        frames: frames(op),
        source: op.source.as_deref(),
        occurrences: time.occurrences,
        self_ps: time.self_ps,
    });
    let calls = all.stacks.iter().filter(|call| call.side == Side::Host).map(|call| Stack {
        frames: [vec![THREADS], call.names(&all.stacks)].concat(),
        source: None,
        occurrences: call.sums.occurrences,
        self_ps: call.sums.self_ps,
    });
    ops.chain(calls)
}

/// From the root to the op. A fusion goes under the Python functions that most of it came from.
fn frames(op: &Op) -> Vec<&str> {
    let origin = op.detail.as_ref().and_then(|detail| detail.origins.first());
    let functions = origin.iter().flat_map(|(origin, _)| &origin.stack).map(|function| &**function).collect();
    let mut frames = [vec![op.side.name()], functions, scope_names(op)].concat();
    let is_named = frames.last() == Some(&&*op.name) || op.framework_op.as_ref() == Some(&op.name);
    frames.extend((!is_named).then_some(&*op.name));
    frames
}

fn rounded_ns(time_ps: u128) -> i64 {
    ((time_ps + 500) / 1000).try_into().unwrap_or(i64::MAX)
}

/// Writes a line for each stack, with its self time in nanoseconds.
pub fn write_folded(all: &Explanation, out: &mut dyn Write) -> Result<()> {
    let mut lines = BTreeMap::<String, u128>::new();
    for Stack { frames, source, self_ps, .. } in stacks(all) {
        // A semicolon would start a frame, and a newline a stack.
        let plain = |frame: &str| frame.replace(';', ":").replace(char::is_control, " ");
        let stack = frames.into_iter().map(plain).collect::<Vec<_>>().join(";");
        let source = source.map_or(String::new(), |source| format!(" ({})", plain(source)));
        *lines.entry(stack + &source).or_default() += self_ps;
    }
    Ok(lines.into_iter().try_for_each(|(stack, self_ps)| writeln!(out, "{stack} {}", rounded_ns(self_ps)))?)
}

/// Writes pprof's protobuf, with executions and self time as its two kinds of sample.
pub fn write_pprof(all: &Explanation, out: &mut dyn Write) -> Result<()> {
    let mut profile = proto::Profile::default();
    let mut indices = HashMap::default();
    let mut index = |text| {
        *indices.entry(text).or_insert_with(|| {
            profile.strings.push(String::from(text));
            profile.strings.len() as i64 - 1
        })
    };
    index("");
    let types = [("executions", "count"), ("time", "nanoseconds")];
    profile.sample_types = types.map(|(kind, unit)| ValueType { r#type: index(kind), unit: index(unit) }).into();
    let mut location_ids = HashMap::default();
    for Stack { frames, source, occurrences, self_ps } in stacks(all) {
        let mut source = source.and_then(|source| source.rsplit_once(':'));
        let locate = |name| {
            let (file, line) = source.take().unwrap_or_default();
            *location_ids.entry((name, file, line)).or_insert_with(|| {
                let id = profile.locations.len() as u64 + 1;
                profile.functions.push(Function { id, name: index(name), filename: index(file) });
                profile
                    .locations
                    .push(Location { id, lines: vec![Line { function_id: id, line: line.parse().unwrap_or(0) }] });
                id
            })
        };
        let values = vec![occurrences.try_into().unwrap_or(i64::MAX), rounded_ns(self_ps)];
        profile.samples.push(Sample { location_ids: frames.into_iter().rev().map(locate).collect(), values });
    }
    Ok(out.write_all(&profile.encode_to_vec())?)
}
