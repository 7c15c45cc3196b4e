//! Prints why the devices of a run were idle, as JSON: `cargo run --example report -- logs/`

use xprof::report::{Error, Format, Grouping, Request, View};

fn main() -> Result<(), Error> {
    let mut request = Request::new(std::env::args_os().skip(1));
    request.options.format = Format::Json;
    request.options.top = Some(5);
    for note in request.write(&View::ops_by(Grouping::Gap), &mut std::io::stdout())? {
        eprintln!("note: {note}");
    }
    Ok(())
}
