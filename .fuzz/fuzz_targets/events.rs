//! The reader, with windows small enough to cut most events.
#![no_main]

use xprof::xplane::{Source, Space};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(space) = Space::open(Source::from(bytes.to_vec()).with_window_bytes(61)) else { return };
    let _ = space.modules();
    for plane in &space.planes {
        let (Ok(events), Ok(stats)) = (plane.event_names(), plane.stat_names()) else { continue };
        let _ = plane.for_each_event(|_, event| {
            let mut all = event.stats().chain(events.of(event).stats());
            Ok(all.try_for_each(|stat| stats.value(&stat?).map(drop))?)
        });
    }
});
