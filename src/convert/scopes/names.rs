//! What a framework's name for an op says: its scopes, its layer and its phase.

use crate::timeline::{Op, OpKind};

/// Deeper scopes are joined into one name, which keeps the size of all paths in proportion to the input.
pub(in crate::convert) const MAX_DEPTH: usize = 128;

/// Scopes that JAX and TensorFlow add around the user's own.
const WRAPPERS: [&str; 24] = [
    "while",
    "body",
    "cond",
    "body_fun",
    "cond_fun",
    "body_pred",
    "scan",
    "closed_call",
    "core_call",
    "named_call",
    "pjit",
    "checkpoint",
    "remat",
    "remat2",
    "rematted_computation",
    "shard_map",
    "custom_jvp_call",
    "custom_vjp_call",
    "custom_vjp_call_jaxpr",
    "custom_lin",
    "PartitionedCall",
    "StatefulPartitionedCall",
    "gradient_tape",
    "gradients",
];
/// Transforms whose brackets hold the name of a function, and not a scope.
const CALLS: [&str; 4] = ["jit", "pjit", "pmap", "xmap"];

/// The part of a training step that an op belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// It computes what is then differentiated.
    Forward,
    /// It computes gradients.
    Backward,
    /// It computes a part of the forward pass again, to save memory.
    Recompute,
    /// Anything else, such as the optimiser.
    Other,
}

impl Phase {
    /// All of them, in order.
    pub const ALL: [Self; 4] = [Self::Forward, Self::Backward, Self::Recompute, Self::Other];

    /// `forward`, `backward`, `recompute` or `other`.
    pub fn name(self) -> &'static str {
        ["forward", "backward", "recompute", "other"][self as usize]
    }

    /// Going by an op's own name, which for a fusion is that of its root.
    pub(in crate::convert) fn of_op(op: &Op) -> Self {
        Self::of(op.framework_op.as_deref().unwrap_or_default(), &op.name)
    }

    /// Going by a name alone. TensorFlow's forward ops look like any other.
    pub(in crate::convert) fn of(framework_op: &str, instruction: &str) -> Self {
        if framework_op.contains("rematted_computation") || instruction.contains(".remat") {
            Self::Recompute
        } else if framework_op.contains("transpose(") || differentiated_scope(framework_op).is_some() {
            Self::Backward
        } else if framework_op.contains("jvp(") {
            Self::Forward
        } else {
            Self::Other
        }
    }
}

/// `sequential/dense/MatMul` for TensorFlow's `gradient_tape/sequential/dense/MatMul`.
pub(super) fn differentiated_scope(name: &str) -> Option<&str> {
    let mut rest = name;
    while let Some((scope, later)) = rest.split_once('/') {
        if ["gradient_tape", "gradients"].contains(&without_number(scope)) {
            return Some(later);
        }
        rest = later;
    }
    None
}

/// A name without a number at its end, and without the sign before that.
pub(super) fn without_number(name: &str) -> &str {
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    if stem.len() < name.len() { stem.strip_suffix(['_', '.', '-']).unwrap_or(stem) } else { name }
}

/// What stands for a numbered name and its siblings, as in `layer_*`.
pub(super) fn starred(name: &str) -> String {
    format!("{}*", name.trim_end_matches(|letter: char| letter.is_ascii_digit()))
}

/// A `/` within brackets, as in `transpose(jvp(a/b))`, does not divide.
fn split_scopes(path: &str) -> Vec<&str> {
    let mut open_brackets = 0_usize;
    let divides = |letter| {
        match letter {
            '(' | '[' => open_brackets += 1,
            ')' | ']' => open_brackets = open_brackets.saturating_sub(1),
            _ => {}
        }
        letter == '/' && open_brackets == 0
    };
    path.splitn(MAX_DEPTH, divides).filter(|name| !name.is_empty()).collect()
}

/// The parts of an op's framework name, as it has them.
pub(crate) fn scope_names(op: &Op) -> Vec<&str> {
    let Some(path) = op.framework_op.as_deref() else {
        return vec![if op.kind == OpKind::Kernel { "(no op)" } else { "(no scope)" }, &op.name];
    };
    if path.starts_with("Iterator::") {
        return path.splitn(MAX_DEPTH, "::").collect();
    }
    Some(split_scopes(path)).filter(|names| !names.is_empty()).unwrap_or_else(|| vec![path])
}

/// XLA names an instruction that stands for several as `A;B`, or as `PREFIX/(A:B)`.
pub(super) fn merged_names(name: &str) -> Vec<String> {
    match name.strip_suffix(')').and_then(|name| name.rsplit_once("/(")).filter(|(_, names)| names.contains(':')) {
        Some((prefix, names)) => names.split(':').map(|name| format!("{prefix}/{name}")).collect(),
        None => name.split(';').map(Into::into).collect(),
    }
}

/// The user's own scopes in a name, without wrappers and without the primitive or the op at its end.
pub(super) fn own_scopes(name: &str) -> Vec<&str> {
    let mut scopes = split_scopes(name);
    scopes.pop();
    // Under `jax.checkpoint`, the backward pass repeats the whole path of the forward one within its own.
    if let Some(first) = scopes.iter().position(|scope| scope.starts_with("transpose(jvp(")) {
        let forward = scopes[first].strip_prefix("transpose(").and_then(|scope| scope.strip_suffix(')'));
        let again = scopes.iter().rposition(|scope| Some(*scope) == forward).filter(|&again| again > first);
        scopes.drain(first..again.unwrap_or(first));
    }
    let has_inner_graphs = scopes.iter().any(|scope| is_inlined_call(scope) || without_number(scope) == "gradients");
    let places = (0..scopes.len()).filter(|&place| scopes.get(place + 1).is_none_or(|next| !is_inlined_call(next)));
    let own = places.flat_map(|place| unwrapped(scopes[place]).split('/')).filter(|scope| is_own(scope));
    let own: Vec<&str> = own.take(MAX_DEPTH).collect();
    if has_inner_graphs { without_restarts(&own) } else { own }
}

/// TensorFlow puts a scope such as `_697` after the `body`, `then` or `else` whose function it inlines.
fn is_inlined_call(scope: &str) -> bool {
    scope.len() > 1 && scope.starts_with('_') && without_number(scope).is_empty()
}

/// The names within a TensorFlow loop, branch or gradient start again with the whole path that led there.
fn without_restarts<'n>(mut rest: &[&'n str]) -> Vec<&'n str> {
    let mut path = Vec::new();
    while let [scope, later @ ..] = rest {
        if let Some(after_restart) = rest.strip_prefix(path.as_slice()).filter(|_| !path.is_empty()) {
            rest = after_restart;
        } else {
            path.push(*scope);
            rest = later;
        }
    }
    path
}

/// `encoder` for `transpose(jvp(encoder))`.
fn unwrapped(mut scope: &str) -> &str {
    while let Some((transform, inner)) = scope.strip_suffix(')').and_then(|scope| scope.split_once('(')) {
        if CALLS.contains(&transform) {
            return "";
        } else if transform.is_empty() || !transform.bytes().all(|letter| letter.is_ascii_lowercase() || letter == b'_')
        {
            break;
        }
        scope = inner;
    }
    scope
}

fn is_own(scope: &str) -> bool {
    let is_branch = scope.starts_with("branch_") && scope.ends_with("_fun");
    // JAX makes a scope of the formula of each einsum, and old TensorFlow one of each gradient.
    let is_made_up = is_branch || scope.contains("->") || scope.ends_with("_grad") || is_inlined_call(scope);
    let without_parameters = scope.split('[').next().unwrap_or(scope);
    !scope.is_empty() && !is_made_up && !WRAPPERS.contains(&without_number(without_parameters))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_their_phase_and_their_own_scopes() {
        for (name, phase, scopes) in [
            ("jit(f)/jit(main)/jvp(layers)/while/body/closed_call/attn/add", Phase::Forward, "layers/attn"),
            ("jit(f)/transpose(jvp(a/b))/checkpoint/mlp/bqd,bkd->bqk/dot_general", Phase::Backward, "a/b/mlp"),
            ("jit(f)/transpose(jvp())/checkpoint/rematted_computation/mlp/jit(gelu)/mul", Phase::Recompute, "mlp"),
            ("jit(f)/transpose(jvp(a))/b/jvp(a)/b/checkpoint/mlp/mul", Phase::Backward, "a/b/mlp"),
            ("jit(f)/optimizer/cond/branch_1_fun/transpose", Phase::Other, "optimizer"),
            ("jit(f)/vmap(jit(g))/transpose[permutation=(1, 0)]", Phase::Other, ""),
            ("gradient_tape/model/dense/MatMul_1", Phase::Backward, "model/dense"),
            ("training/gradients_1/dense/MatMul_grad/MatMul", Phase::Backward, "training/dense"),
            ("m/lstm_2/while/body/_697/m/lstm_2/while/cell/split", Phase::Other, "m/lstm_2/cell"),
            ("m/drop/cond/then/_3/m/drop/cond/mask/Mul", Phase::Other, "m/drop/mask"),
            ("m/rnn/while/body/_1/cell/MatMul", Phase::Other, "m/rnn/cell"),
            (
                "gradient_tape/m/rnn/while/m/rnn/while_grad/body/_22/gradient_tape/m/rnn/while/gradients/m/rnn/while/\
                 cell/MatMul_grad/MatMul",
                Phase::Backward,
                "m/rnn/cell",
            ),
            ("jit(f)/block/block/then/add", Phase::Other, "block/block/then"),
        ] {
            assert_eq!((Phase::of(name, "fusion"), own_scopes(name).join("/")), (phase, scopes.into()), "{name}");
        }
        assert_eq!(Phase::of("jit(f)/jvp(a)/add", "fusion.3.remat2"), Phase::Recompute);
        assert_eq!(merged_names("jit(f)/(a/add:b/mul)"), ["jit(f)/a/add", "jit(f)/b/mul"]);
    }
}
