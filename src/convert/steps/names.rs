//! What the name of a module, a function or a kind of step says of it.

const EVALUATION_WORDS: [&str; 9] =
    ["eval", "evaluate", "evaluation", "val", "valid", "validate", "validation", "test", "testing"];
const METRICS_WORDS: [&str; 4] = ["metric", "metrics", "accuracy", "perplexity"];
const TRAINING_WORDS: [&str; 2] = ["train", "training"];
const SET_UP_WORDS: [&str; 6] = ["init", "initialize", "initializer", "seed", "normal", "uniform"];
/// JAX's own modules that fill an array, or load one.
const SET_UP_MODULES: [&str; 3] = ["jit_broadcast_in_dim", "jit_convert_element_type", "jit_stage"];
/// What tells a further graph of a function from the first.
pub(super) const VARIANT_SIGN: char = '#';

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Work,
    /// It can be part of every step, or come now and then.
    Metrics,
    Evaluation,
}

impl Purpose {
    pub fn of(name: &str) -> Self {
        if is_named_training(name) {
            Self::Work
        } else if has_word(name, &EVALUATION_WORDS) || name.contains(VARIANT_SIGN) {
            Self::Evaluation
        } else if has_word(name, &METRICS_WORDS) {
            Self::Metrics
        } else {
            Self::Work
        }
    }
}

/// Whether a name says that each run is a step, as `train_step` does.
pub(super) fn is_named_step(name: &str) -> bool {
    has_word(name, &["step"])
}

pub(super) fn is_named_training(name: &str) -> bool {
    has_word(name, &TRAINING_WORDS)
}

/// Whether a name is that of what makes or loads a model's first weights.
pub(super) fn is_named_set_up(name: &str) -> bool {
    SET_UP_MODULES.contains(&name) || has_word(name, &SET_UP_WORDS)
}

fn has_word(name: &str, wanted: &[&str]) -> bool {
    words(name).any(|word| wanted.iter().any(|wanted| word.eq_ignore_ascii_case(wanted)))
}

/// Words end at anything but a letter, and before a capital that follows a small letter.
fn words(name: &str) -> impl Iterator<Item = &str> {
    let is_one_word = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic() && (b.is_ascii_lowercase() || a.is_ascii_uppercase() && b.is_ascii_uppercase())
    };
    name.as_bytes().chunk_by(is_one_word).filter_map(|word| str::from_utf8(word).ok())
}

#[cfg(test)]
mod tests {
    use super::Purpose::{self, *};

    #[test]
    fn only_a_whole_word_tells() {
        let names = [
            "jit_eval_step",
            "runEval2",
            "jit_update_latest",
            "jit_symmetric",
            "jit_retrieval",
            "compute_metrics",
            "test_train_step",
        ];
        assert_eq!(names.map(Purpose::of), [Evaluation, Evaluation, Work, Work, Work, Metrics, Work]);
    }
}
