//! Telling the user's own frames from those of libraries. The Python tracer records a file's name without its folder.

use std::sync::Arc;

/// A stack in short has at most this many of the user's own frames.
const MOST_OWN_FRAMES: usize = 3;

/// Files of Python's own library, and of JAX, NumPy and TensorFlow, in which a job often waits or dispatches.
const LIBRARY_FILES: [&str; 27] = [
    "api.py",
    "api_util.py",
    "array.py",
    "array_methods.py",
    "callback_list.py",
    "compiler.py",
    "connection.py",
    "contextlib.py",
    "core.py",
    "dispatch.py",
    "fromnumeric.py",
    "functools.py",
    "lax_numpy.py",
    "pjit.py",
    "polymorphic_function.py",
    "profiler.py",
    "pxla.py",
    "queue.py",
    "queues.py",
    "reductions.py",
    "selectors.py",
    "socket.py",
    "threading.py",
    "traceback_util.py",
    "traceback_utils.py",
    "tree_util.py",
    "ufunc_api.py",
];

/// The file of a Python frame.
fn file_of(frame: &str) -> Option<&str> {
    frame.rsplit_once(" (")?.1.split(':').next()
}

fn is_library(frame: &str) -> bool {
    let Some(file) = file_of(frame) else { return frame.starts_with("jit(") };
    file == "built in)" || (file.starts_with(['_', '<']) && file != "__main__.py") || LIBRARY_FILES.contains(&file)
}

/// The innermost frames of the user's own with the innermost annotation around them, and the call that they made. The
/// first `silent_frames` are around whole steps.
pub(in crate::convert) fn own_frames(stack: &[Arc<str>], silent_frames: usize) -> Vec<&str> {
    let frames = || stack.iter().map(|frame| &**frame);
    // No list has all of a library's files. So the user's frames end at the first call of a library after the last
    // frame that is surely theirs: an annotation, or one of the outermost file.
    let script = frames().filter(|frame| !is_library(frame)).find_map(file_of);
    let is_surely_own = |frame: &str| !is_library(frame) && file_of(frame).is_none_or(|file| Some(file) == script);
    let last_sure = frames().rposition(is_surely_own).unwrap_or(0);
    let own_end = last_sure + frames().skip(last_sure).take_while(|frame| !is_library(frame)).count();
    let mut own: Vec<&str> = frames().take(own_end).filter(|frame| !is_library(frame)).collect();
    let outer: Vec<&str> = own.drain(..own.len().saturating_sub(MOST_OWN_FRAMES)).collect();
    let is_annotation = |frame: &&str| !frame.ends_with(')');
    // The innermost frames can all be those of a library that no list has.
    let is_cut_off = last_sure >= silent_frames && !own.iter().any(|frame| is_surely_own(frame));
    let caller = frames().nth(last_sure).filter(|frame| is_cut_off && is_surely_own(frame) && !is_annotation(frame));
    let annotation = outer.into_iter().rfind(is_annotation).filter(|_| !own.iter().any(is_annotation));
    let is_decorator = |frame: &&str| file_of(frame).is_some_and(|file| file.starts_with("traceback_util"));
    let first_call = frames().enumerate().skip(own_end).find(|(_, frame)| !is_decorator(frame));
    // A library that runs the steps itself, as Keras's `fit` does, is no cause. What it calls between them is.
    if first_call.is_some_and(|(place, _)| place < silent_frames) && silent_frames < stack.len() {
        return own_frames(&stack[silent_frames..], 0);
    }
    let first_call = first_call.map(|(_, frame)| frame);
    let called = frames().next_back().filter(|frame| frame.starts_with("jit(")).or(first_call);
    let called = called.or(frames().nth(own_end).filter(|_| own.is_empty()));
    annotation.into_iter().chain(caller).chain(own).chain(called).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_stack_ends_with_the_call_that_the_user_made() {
        let frames = |path: &str| path.split(" > ").map(Arc::from).collect::<Vec<_>>();
        let brief = |path: &str| own_frames(&frames(path), 0).join(" > ");
        let fitting = frames("main (job.py:1) > wrap (traceback_utils.py:2) > fit (trainer.py:3) > save (saver.py:4)");
        assert_eq!(own_frames(&fitting, 3), ["save (saver.py:4)"]);
        let waiting = "load > next (data.py:3) > get (queue.py:154) > wait (threading.py:295) > acquire (built in)";
        assert_eq!(brief(waiting), "load > next (data.py:3) > get (queue.py:154)");
        let deep =
            "train > save > a (m.py:1) > b (m.py:2) > c (m.py:3) > d (m.py:4) > sum (reductions.py:9) > jit(sum)";
        assert_eq!(brief(deep), "save > b (m.py:2) > c (m.py:3) > d (m.py:4) > jit(sum)");
        let logging = "train > log (job.py:5) > dumps (__init__.py:183) > encode (encoder.py:183)";
        assert_eq!(brief(logging), "train > log (job.py:5) > dumps (__init__.py:183)");
        let decorated = "train > reraise (traceback_util.py:191) > grad_f (api.py:466) > vjp (api.py:1561)";
        assert_eq!(brief(decorated), "train > grad_f (api.py:466)");
        let unlisted = "batch (job.py:3) > item (job.py:1) > a (indexing.py:1) > b (indexing.py:2) > c (frame.py:3)";
        assert_eq!(brief(unlisted), "item (job.py:1) > a (indexing.py:1) > b (indexing.py:2) > c (frame.py:3)");
        assert_eq!(brief("sleep (built in)"), "sleep (built in)");
    }
}
