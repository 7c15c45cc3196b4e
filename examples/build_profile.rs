//! Builds the profile of a job that waits for its input, and prints its steps: `cargo run --example build_profile`

use xprof::report::{Error, Request, StepRows, View};
use xprof::xplane::{SpaceBuilder, StatType};

const MS: i64 = 1_000_000_000;

fn main() -> Result<(), Error> {
    let mut profile = SpaceBuilder::new();
    for step in 0..5 {
        let start_ps = 10 * MS * step;
        let mut thread = profile.host().line(1, "python");
        thread.event("train", start_ps, 10 * MS).stat(StatType::StepNum, step);
        thread.event("IteratorGetNext", start_ps, 7 * MS);
        profile.gpu(0).line(7, "Stream #7").event("gemm", start_ps + 7 * MS, 3 * MS);
    }
    print!("{}", Request::of_sources([profile.to_bytes()]).text(&View::Steps(StepRows::Step))?);
    Ok(())
}
