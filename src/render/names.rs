//! Names from a profile, made safe to show and short enough to read.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Whether a terminal would act on a character, or reorder the text around it.
pub(super) fn is_unprintable(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text with the characters that `is_unsafe` picks written as escapes.
pub(super) fn escape(text: &str, is_unsafe: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&is_unsafe) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for letter in text.chars() {
        if is_unsafe(letter) { escaped.extend(letter.escape_default()) } else { escaped.push(letter) }
    }
    escaped.into()
}

/// The text on one line, with nothing in it that a terminal would act on.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    escape(text, is_unprintable)
}

/// Fits a name in `width` cells. A C++ name first loses what tells kernels apart least.
pub(super) fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    if name.width() <= width {
        return name.into();
    }
    let demangled = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()?.demangle().ok()).flatten();
    let name = demangled.as_deref().map_or(name.into(), printable);
    let is_cpp = name.starts_with("void ")
        || ((name.contains("::") || name.contains('*')) && name.ends_with([')', '>']))
        || demangled.is_some();
    let name = if is_cpp && name.width() > width { shorten_cpp(&name, width).into() } else { name };
    // The end of a scope path says the most.
    cut(&name, width, if name.contains('/') { width / 4 } else { width * 2 / 3 }).into()
}

/// Fits a stack such as `load (data.py:3) > read (io.py:9)` in `width` cells. Its frames lose their files, the innermost
/// of the user's last, and then the frames in the middle go.
pub(super) fn shorten_calls(stack: &str, width: usize) -> String {
    let mut frames: Vec<&str> = stack.split(" > ").collect();
    let fits = |frames: &[&str]| frames.join(" > ").width() <= width;
    let mut places: Vec<usize> = (0..frames.len()).collect();
    places.sort_by_key(|&place| frames[place].contains(".py:"));
    for place in places {
        if !fits(&frames) {
            frames[place] = without_file(frames[place]);
        }
    }
    if !fits(&frames) && frames.len() > 2 {
        frames[1] = "…";
    }
    while !fits(&frames) && frames.len() > 3 {
        frames.remove(2);
    }
    cut(&frames.join(" > "), width, width / 2)
}

fn without_file(frame: &str) -> &str {
    frame.rsplit_once(" (").map_or(frame, |(function, _)| function)
}

/// Fits a name or a stack in a box of a timeline, which can be very narrow. The last resort is the innermost function.
pub(super) fn box_label(stack: &str, width: usize) -> String {
    let functions: Vec<&str> = stack.split(" > ").map(without_file).collect();
    let innermost = functions.last().copied().unwrap_or_default();
    // A number at the end tells ops apart.
    let head =
        if innermost.ends_with(|last: char| last.is_ascii_digit()) { width / 2 } else { width.saturating_sub(1) };
    let fitting = [stack.into(), functions.join(" > ")].into_iter().find(|label: &String| label.width() <= width);
    fitting.unwrap_or_else(|| cut(innermost, width, head))
}

/// Keeps `head` cells of the start, and fills the rest of `width` from the end.
pub(super) fn cut(text: &str, width: usize, head: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    fn take(letters: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
        letters
            .take_while(|letter| room.checked_sub(letter.width().unwrap_or(0)).inspect(|left| room = *left).is_some())
            .collect()
    }
    let tail = take(text.chars().rev(), width.saturating_sub(head + 1));
    take(text.chars(), head).into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}

fn shorten_cpp(name: &str, width: usize) -> String {
    let name = name.strip_prefix("void ").unwrap_or(name).replace("(anonymous namespace)::", "");
    let name = without_parameters(&name);
    if name.width() <= width {
        return name.into();
    }
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let name: String = name
        .split_inclusive("::")
        .map(|part| part.strip_suffix("::").map_or(part, |part| part.trim_end_matches(is_word)))
        .collect();
    // Eigen's kernels all have one name, and differ in a functor deep within their arguments.
    let is_functor = |word: &&str| (word.starts_with("scalar_") && word.ends_with("_op")) || word.ends_with("Reducer");
    let functor = name.split(|letter| !is_word(letter)).find(is_functor);
    let fits = |short: &String| short.width() <= width && functor.is_none_or(|functor| short.contains(functor));
    (1..=8).rev().map(|depth| to_depth(&name, depth)).find(fits).unwrap_or_else(|| {
        let outermost = to_depth(&name, 0);
        functor.map_or(outermost.clone(), |functor| outermost.replacen('…', &format!("…{functor}…"), 1))
    })
}

fn without_parameters(name: &str) -> &str {
    let mut depth = 0;
    let opening = name.rfind(|letter| {
        depth += i32::from(letter == ')') - i32::from(letter == '(');
        depth == 0
    });
    opening.filter(|_| name.ends_with(')')).map_or(name, |at| &name[..at])
}

/// Replaces the template arguments that are nested deeper than `limit` by an ellipsis.
fn to_depth(name: &str, limit: usize) -> String {
    let mut short = String::new();
    let mut depth = 0_usize;
    for letter in name.chars() {
        depth = depth.saturating_sub(usize::from(letter == '>'));
        if depth <= limit {
            short.push(letter);
            short.extend((letter == '<' && depth == limit).then_some('…'));
        }
        depth += usize::from(letter == '<');
    }
    short.replace(" >", ">")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpp_names_keep_what_tells_them_apart() {
        let eigen = "void Eigen::internal::EigenMetaKernel<Eigen::TensorEvaluator<Eigen::TensorAssignOp<Eigen::TensorMap<\
            float>, Eigen::TensorCwiseBinaryOp<Eigen::internal::scalar_sum_op<float, float> > >, Eigen::GpuDevice>, long>(int)";
        assert_eq!(shorten(eigen, 40), "EigenMetaKernel<…scalar_sum_op…>");
        let bias = "void tensorflow::BiasNHWCKernel<float>(int, float const*, float const*, float*, int)";
        assert_eq!(
            [shorten(bias, 40), shorten(bias, 25)],
            ["tensorflow::BiasNHWCKernel<float>", "BiasNHWCKernel<float>"]
        );
        assert_eq!(shorten("_ZN10tensorflow14BiasNHWCKernelIfEEviPKT_", 25), "BiasNHWCKernel<float>");
        assert_eq!(shorten("model/encoder/layer_11/attention/MatMul", 24), "model/…/attention/MatMul");
    }

    #[test]
    fn a_stack_keeps_its_outer_and_its_inner_call() {
        let stack = "load_batch (job.py:21) > decode (job.py:9) > normalize (job.py:17) > astype (built in)";
        assert_eq!(shorten_calls(stack, 55), "load_batch > decode > normalize (job.py:17) > astype");
        assert_eq!(shorten_calls(stack, 36), "load_batch > … > normalize > astype");
        assert_eq!(shorten_calls(stack, 25), "load_batch > … > astype");
        assert_eq!(shorten_calls("(nothing recorded)", 12), "(nothi…rded)");
    }

    #[test]
    fn a_narrow_box_has_the_start_of_the_innermost_function() {
        let labels = [20, 9, 6].map(|width| box_label("load (job.py:21) > normalize (job.py:17)", width));
        assert_eq!(labels, ["load > normalize", "normalize", "norma…"]);
        assert_eq!(box_label("loop_fusion.12", 8), "loop….12");
    }

    #[test]
    fn wide_characters_count_double() {
        assert_eq!(shorten("名前名前名前名前", 9), "名前名…前");
    }
}
