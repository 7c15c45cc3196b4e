//! `devcaps`.

use super::short_device;
use crate::convert::devcaps::{Device, DeviceReport, Figure, Origin};
use crate::render::cell::Cell;
use crate::render::table::{Table, column};
use crate::render::units::{self, Unit};
use crate::render::{Block, Report};

fn origin_name(origin: Origin) -> &'static str {
    match origin {
        Origin::Recorded => "recorded",
        Origin::LookedUp => "looked_up",
    }
}

fn origin<T>(figure: &Figure<T>) -> Option<Origin> {
    figure.as_ref().map(|(_, origin)| *origin)
}

/// Where each of a row's figures comes from.
fn origins(device: &Device) -> Cell<'_> {
    let recorded = |is_known: bool| is_known.then_some(Origin::Recorded);
    let origins = [
        ("vendor", origin(&device.vendor)),
        ("model", origin(&device.model)),
        ("architecture", device.architecture.map(|_| Origin::LookedUp)),
        ("cores", recorded(device.recorded.cores.is_some())),
        ("clock_ghz", recorded(device.recorded.clock_ghz.is_some())),
        ("memory_bytes", origin(&device.memory_bytes)),
        ("memory_bytes_per_s", recorded(device.recorded.memory_bytes_per_s.is_some())),
        ("peak_memory_bytes_per_s", origin(&device.peak_memory_bytes_per_s)),
        ("compute_capability", recorded(device.recorded.compute_capability.is_some())),
        ("peak_flops", origin(&device.peak_flops)),
    ];
    let by_type = device.peak_flops_by_type.iter().map(|(kind, _, origin)| (kind.name(), origin_name(*origin)));
    let origins = origins.into_iter().map(|(key, origin)| (key, Cell::from(origin.map(origin_name))));
    Cell::object(origins.chain([("peak_flops_by_type", Cell::object(by_type))]))
}

/// A figure in words, with a star if it was looked up.
fn marked<T>(figure: &Figure<T>, words: impl Fn(&T) -> String) -> Option<String> {
    figure.as_ref().map(|(value, origin)| words(value) + if *origin == Origin::LookedUp { "*" } else { " " })
}

fn model(device: &Device) -> Option<String> {
    let vendor = device.vendor.as_ref().map_or("", |(vendor, _)| vendor);
    let names_vendor = |model: &str| model.to_lowercase().contains(&vendor.to_lowercase());
    let name = |model: &String| if names_vendor(model) { model.clone() } else { format!("{vendor} {model}") };
    marked(&device.model, name).or_else(|| marked(&device.vendor, String::clone))
}

fn peaks(device: &Device) -> String {
    let peaks = device.peak_flops_by_type.iter().filter_map(|&(kind, peak, origin)| {
        marked(&Some((peak, origin)), |peak| format!("{} {}", kind.name(), units::si(*peak, "")))
    });
    peaks.map(|peak| peak.trim_end().to_owned()).collect::<Vec<_>>().join(", ")
}

pub(crate) fn report(devcaps: &DeviceReport) -> Report<'_> {
    let version = |row: &Device| row.recorded.compute_capability.map(|(major, minor)| format!("{major}.{minor}"));
    let columns = [
        column("host", |row: &Device| &row.host).shown("Host", Unit::Name).if_varied(),
        column("device", |row: &Device| &row.device),
        column("", |row: &Device| short_device(&row.device)).shown("Device", Unit::Plain),
        column("vendor", |row: &Device| row.vendor.as_ref().map(|(vendor, _)| vendor)),
        column("model", |row: &Device| row.model.as_ref().map(|(model, _)| model)),
        column("", model).shown("Model", Unit::Name),
        column("architecture", |row: &Device| row.architecture),
        column("cores", |row: &Device| row.recorded.cores).shown("Cores", Unit::Count).droppable(1),
        column("clock_ghz", |row: &Device| row.recorded.clock_ghz).shown("GHz", Unit::Number).droppable(2),
        column("memory_bytes", |row: &Device| row.memory_bytes.map(|(bytes, _)| bytes)),
        column("", |row: &Device| marked(&row.memory_bytes, |bytes| units::bytes(*bytes as f64)))
            .shown("Memory ", Unit::Bytes),
        column("memory_bytes_per_s", |row: &Device| row.recorded.memory_bytes_per_s),
        column("peak_memory_bytes_per_s", |row: &Device| row.peak_memory_bytes_per_s.map(|(rate, _)| rate)),
        column("", |row: &Device| marked(&row.peak_memory_bytes_per_s, |rate| units::si(*rate as f64, "B/s")))
            .shown("Bandwidth ", Unit::Si("B/s")),
        column("compute_capability", version).shown("CC", Unit::Number).droppable(4),
        column("peak_flops", |row: &Device| row.peak_flops.map(|(peak, _)| peak)),
        column("", |row: &Device| marked(&row.peak_flops, |peak| units::si(*peak, "FLOP/s")))
            .shown("16-bit peak ", Unit::Si("FLOP/s")),
        column("peak_flops_by_type", |row: &Device| {
            Cell::object(row.peak_flops_by_type.iter().map(|(kind, peak, _)| (kind.name(), *peak)))
        }),
        column("ridge_flops_per_byte", Device::ridge_point).shown("Ridge", Unit::Number).droppable(3),
        column("origin", origins),
    ];
    let mut report = Report::new(Table::new(&devcaps.devices, columns).titled("", "devices"), &devcaps.notes);
    let mut kinds = Vec::new();
    for device in devcaps.devices.iter().filter(|device| !device.peak_flops_by_type.is_empty()) {
        let kind = (model(device).unwrap_or_default().trim_end_matches(['*', ' ']).to_owned(), peaks(device));
        kinds.extend((!kinds.contains(&kind)).then_some(kind));
    }
    if !kinds.is_empty() {
        report.after = vec![Block::Heading("Dense operations per second".into()), Block::Facts(kinds)];
    }
    if !devcaps.devices.is_empty() {
        let key = "Figures with * are looked up, the others recorded. Ridge: the FLOP per byte above which an op is compute-bound.";
        report.after.push(Block::Paragraph(key.into()));
    }
    report
}
