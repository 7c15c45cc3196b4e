//! The `xprof` program.

/// It takes memory in huge pages. With the system's allocator, page faults are half the time on a small profile.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub(crate) fn main() -> std::process::ExitCode {
    xprof::cmd::main()
}
