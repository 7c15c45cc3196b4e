//! A module's decoding, text, cost and buffers.
#![no_main]

use xprof::hlo::Module;
use xprof::hlo::cost::Estimator;
use xprof::hlo::text::TextOptions;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(module) = Module::decode(bytes.to_vec()) else { return };
    let _ = module.write_text(TextOptions { is_short: false, shows_metadata: true }, None, &mut std::io::sink());
    let (_, mut estimator) = (module.footprint(), Estimator::new(&module));
    for id in 0..module.nodes.len() {
        let _ = (estimator.cost(id), module.transfer(id), module.source(id), module.category(id));
    }
});
