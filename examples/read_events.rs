//! Prints the longest event of each plane: `cargo run --example read_events -- logs/`

use xprof::run::Run;

fn main() -> anyhow::Result<()> {
    let paths: Vec<_> = std::env::args_os().skip(1).collect();
    Run::open(&paths)?.for_each_host(|host| {
        for plane in &host.space.planes {
            let names = plane.event_names()?;
            let mut longest = None;
            plane.for_each_event(|_line, event| {
                longest = longest.max(Some((event.duration_ps, names.index(event))));
                Ok(())
            })?;
            if let Some((duration_ps, name)) = longest {
                println!("{} {}: {:?} took {duration_ps} ps", host.name, plane.name, names.at(name).name());
            }
        }
        Ok(())
    })
}
