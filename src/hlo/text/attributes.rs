//! The attributes of instructions, in one table in XLA's order. Most go by the presence of their field and not by the
//! opcode, so an opcode from a newer XLA prints with its attributes.

use std::fmt::{self, Display, Formatter};

use super::literal;
use super::shape::shape_text;
use super::sharding;
use super::syntax::{general, json_or_quoted, list, name, named, quoted, set};
use crate::hlo::element::{Element, Encoding};
use crate::hlo::proto::{
    ConvolutionDimensions, DotDimensions, FrontendAttributes, Instruction, ResultAccuracy, Window, window,
};
use crate::hlo::{Module, NodeId};

/// An instruction in its module.
struct In<'m> {
    module: &'m Module,
    id: NodeId,
    proto: &'m Instruction,
}

impl std::ops::Deref for In<'_> {
    type Target = Instruction;

    fn deref(&self) -> &Instruction {
        self.proto
    }
}

impl In<'_> {
    fn is(&self, opcodes: &[&str]) -> bool {
        opcodes.contains(&self.opcode.as_str())
    }

    fn dot(&self) -> Option<&DotDimensions> {
        self.dot_dimensions.as_deref().or(self.ragged_dot_dimensions.as_ref().and_then(|ragged| ragged.dot.as_ref()))
    }
}

fn when(is_shown: bool, value: impl Display) -> Option<String> {
    is_shown.then(|| value.to_string())
}

fn flag(is_set: bool) -> Option<String> {
    when(is_set, true)
}

fn nonempty(items: &[i64]) -> Option<String> {
    when(!items.is_empty(), set(items))
}

const ALWAYS_HAVE_DIMENSIONS: &[&str] = &["broadcast", "transpose", "reduce", "reverse", "map"];
const COLLECTIVES: &[&str] = &[
    "all-reduce",
    "all-reduce-start",
    "all-gather",
    "all-gather-start",
    "reduce-scatter",
    "all-to-all",
    "ragged-all-to-all",
    "collective-broadcast",
];
const DOT_ALGORITHMS: &str = "unset dot_any_f8_any_f8_f32 dot_any_f8_any_f8_f32_fast_accum dot_f16_f16_f16 dot_f16_f16_f32 \
    dot_bf16_bf16_bf16 dot_bf16_bf16_f32 dot_bf16_bf16_f32_x3 dot_bf16_bf16_f32_x6 dot_tf32_tf32_f32 dot_tf32_tf32_f32_x3 \
    dot_f32_f32_f32 dot_f64_f64_f64 dot_bf16_bf16_f32_x9 dot_bf16_bf16_fp8x3 dot_bf16_bf16_fp8x4";
const API_VERSIONS: &str = "API_VERSION_UNSPECIFIED API_VERSION_ORIGINAL API_VERSION_STATUS_RETURNING \
    API_VERSION_STATUS_RETURNING_UNIFIED API_VERSION_TYPED_FFI";

/// A key, and its value if the instruction has the attribute.
type Attribute = (&'static str, fn(&In) -> Option<String>);

#[rustfmt::skip]
const ATTRIBUTES: &[Attribute] = &[
    ("index", |i| when(i.is(&["get-tuple-element"]) || i.tuple_index != 0, i.tuple_index)),
    ("kind", |i| when(!i.fusion_kind.is_empty(), name(&i.fusion_kind, false))),
    ("parameter_replication", |i| Some(set(&i.parameter_replication.as_ref()?.leaves).to_string())),
    ("epsilon", |i| (i.opcode.starts_with("batch-norm") || i.epsilon != 0.0).then(|| general(i.epsilon.into(), 6))),
    ("feature_index", |i| when(i.opcode.starts_with("batch-norm") || i.feature_index != 0, i.feature_index)),
    ("fft_type", |i| when(i.is(&["fft"]), named(i.fft_type, "FFT IFFT RFFT IRFFT"))),
    ("fft_length", |i| nonempty(&i.fft_length)),
    ("async_execution_thread", |i| {
        when(i.is(&["async-start"]) && !matches!(&*i.async_execution_thread, "" | "main"), quoted(i.async_execution_thread.as_bytes()))
    }),
    ("cross_program_prefetch_index", |i| Some(i.cross_program_prefetch_index.or(i.is_cross_program_prefetch.then_some(0))?.to_string())),
    ("direction", |i| when(!i.comparison_direction.is_empty(), name(&i.comparison_direction, false))),
    ("type", comparison_type),
    ("left_side", |i| flag(i.triangular_solve_options.as_ref()?.left_side)),
    ("lower", |i| flag(i.triangular_solve_options.as_ref().map(|solve| solve.lower).or(i.cholesky_options.as_ref().map(|own| own.lower))?)),
    ("unit_diagonal", |i| flag(i.triangular_solve_options.as_ref()?.unit_diagonal)),
    ("transpose_a", |i| {
        let transpose = i.triangular_solve_options.as_ref()?.transpose_a;
        when(transpose != 0, named(transpose, "TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT"))
    }),
    ("channel_id", |i| when(i.channel_id > 0, i.channel_id)),
    ("k", |i| when(i.is(&["topk"]) || i.k != 0, i.k)),
    ("largest", |i| when(i.is(&["topk"]) || i.largest, i.largest)),
    ("is_host_transfer", |i| flag(i.is_host_transfer)),
    ("replica_groups", |i| sharding::replica_groups(i).or_else(|| when(i.is(COLLECTIVES), "{}"))),
    ("constrain_layout", |i| flag(i.constrain_layout && !i.is(&["custom-call"]))),
    ("use_global_device_ids", |i| flag(i.use_global_device_ids && !i.opcode.starts_with("all-gather"))),
    ("iota_dimension", |i| Some(i.dimensions.first().filter(|_| i.is(&["iota"]))?.to_string())),
    ("inferred_dimension", |i| Some(i.dimensions.first().filter(|&&axis| i.is(&["reshape"]) && axis != -1)?.to_string())),
    ("dimensions", dimensions),
    ("use_global_device_ids", |i| flag(i.use_global_device_ids && i.opcode.starts_with("all-gather"))),
    ("has_dynamic_root", |i| when(i.is(&["collective-broadcast"]) || i.has_dynamic_root, i.has_dynamic_root)),
    ("source_target_pairs", |i| {
        let pairs = list(&i.source_target_pairs, ",", |pair, out| set(&[pair.source, pair.target]).fmt(out));
        let is_permute = i.is(&["collective-permute", "collective-permute-start"]);
        (is_permute || !i.source_target_pairs.is_empty()).then(|| format!("{{{pairs}}}"))
    }),
    ("num_carries", |i| when(i.is(&["scan"]) || i.num_carries != 0, i.num_carries)),
    ("is_reverse", |i| flag(i.is_reverse)),
    ("is_associative", |i| when(i.is_associative != 0, i.is_associative == 1)),
    ("is_stable", |i| flag(i.is_stable)),
    ("slice", slice),
    ("distribution", |i| when(i.distribution != 0, named(i.distribution, "rng_invalid rng_uniform rng_normal"))),
    ("exponent_bits", |i| when(i.is(&["reduce-precision"]), i.exponent_bits)),
    ("mantissa_bits", |i| when(i.is(&["reduce-precision"]), i.mantissa_bits)),
    ("infeed_config", |i| when(!i.infeed_config.is_empty(), quoted(&i.infeed_config))),
    ("outfeed_shape", |i| Some(shape_text(i.outfeed_shape.as_ref()?, true).to_string())),
    ("outfeed_config", |i| when(!i.outfeed_config.is_empty(), quoted(&i.outfeed_config))),
    ("window", |i| i.window.as_deref().filter(|window| !window.dimensions.is_empty() || i.is(&["custom-call"])).map(window_text)),
    ("dim_labels", |i| i.convolution_dimensions.as_deref().map(dimension_labels)),
    ("feature_group_count", |i| when(i.feature_group_count > 1, i.feature_group_count)),
    ("batch_group_count", |i| when(i.batch_group_count > 1, i.batch_group_count)),
    ("convolution_kind", |i| when(i.convolution_kind != 0, named(i.convolution_kind, "unset fprop dgrad wgrad"))),
    ("lhs_batch_dims", |i| nonempty(&i.dot()?.lhs_batch)),
    ("lhs_contracting_dims", |i| Some(set(&i.dot()?.lhs_contracting).to_string())),
    ("rhs_batch_dims", |i| nonempty(&i.dot()?.rhs_batch)),
    ("rhs_contracting_dims", |i| Some(set(&i.dot()?.rhs_contracting).to_string())),
    ("lhs_ragged_dims", |i| Some(set(&i.ragged_dot_dimensions.as_ref()?.lhs_ragged).to_string())),
    ("rhs_group_dims", |i| nonempty(&i.ragged_dot_dimensions.as_ref()?.rhs_group)),
    ("operand_precision", |i| {
        let precisions = &i.precision_config.as_ref()?.operand_precision;
        let names = list(precisions, ",", |&precision, out| named(precision, "default high highest").fmt(out));
        precisions.iter().any(|&precision| precision != 0).then(|| format!("{{{names}}}"))
    }),
    ("algorithm", |i| i.precision_config.as_ref().and_then(|config| when(config.algorithm != 0, named(config.algorithm, DOT_ALGORITHMS)))),
    ("padding_type", |i| when(i.padding_type != 0, named(i.padding_type, "PADDING_INVALID PADDING_VALID PADDING_SAME"))),
    ("custom_call_target", |i| when(i.is(&["custom-call"]) || !i.custom_call_target.is_empty(), quoted(i.custom_call_target.as_bytes()))),
    ("operand_layout_constraints", |i| {
        let shapes = list(&i.operand_shapes_with_layout, ", ", |shape, out| shape_text(shape, true).fmt(out));
        (i.constrain_layout && i.is(&["custom-call"])).then(|| format!("{{{shapes}}}"))
    }),
    ("custom_call_has_side_effect", |i| flag(i.custom_call_has_side_effect)),
    ("literal", |i| i.literal.as_ref().and_then(|value| when(!i.is(&["constant"]), fmt::from_fn(|out| literal::write(value, true, out))))),
    ("output_to_operand_aliasing", |i| {
        let pairs = list(&i.output_operand_aliasing, ", ", |pair, out| {
            write!(out, "{}: ({}, {})", set(&pair.output_shape_index), pair.operand_index, set(&pair.operand_shape_index))
        });
        (!i.output_operand_aliasing.is_empty()).then(|| format!("{{{pairs}}}"))
    }),
    ("schedule", |i| when(i.custom_call_schedule != 0, named(i.custom_call_schedule, "SCHEDULE_NONE SCHEDULE_LATEST SCHEDULE_EARLIEST"))),
    ("api_version", |i| when(i.is(&["custom-call"]) && i.custom_call_api_version != 1, named(i.custom_call_api_version, API_VERSIONS))),
    ("padding", padding),
    ("dynamic_slice_sizes", |i| when(i.is(&["dynamic-slice"]) || !i.dynamic_slice_sizes.is_empty(), set(&i.dynamic_slice_sizes))),
    ("offset_dims", |i| Some(set(&i.gather_dimensions.as_ref()?.offset_dims).to_string())),
    ("collapsed_slice_dims", |i| Some(set(&i.gather_dimensions.as_ref()?.collapsed_slice_dims).to_string())),
    ("start_index_map", |i| Some(set(&i.gather_dimensions.as_ref()?.start_index_map).to_string())),
    ("operand_batching_dims", |i| nonempty(&i.gather_dimensions.as_ref()?.operand_batching_dims)),
    ("start_indices_batching_dims", |i| nonempty(&i.gather_dimensions.as_ref()?.start_indices_batching_dims)),
    ("index_vector_dim", |i| Some(i.gather_dimensions.as_ref()?.index_vector_dim.to_string())),
    ("slice_sizes", |i| when(i.gather_dimensions.is_some(), set(&i.gather_slice_sizes))),
    ("update_window_dims", |i| Some(set(&i.scatter_dimensions.as_ref()?.update_window_dims).to_string())),
    ("inserted_window_dims", |i| Some(set(&i.scatter_dimensions.as_ref()?.inserted_window_dims).to_string())),
    ("scatter_dims_to_operand_dims", |i| Some(set(&i.scatter_dimensions.as_ref()?.scatter_dims_to_operand_dims).to_string())),
    ("input_batching_dims", |i| nonempty(&i.scatter_dimensions.as_ref()?.input_batching_dims)),
    ("scatter_indices_batching_dims", |i| nonempty(&i.scatter_dimensions.as_ref()?.scatter_indices_batching_dims)),
    ("index_vector_dim", |i| Some(i.scatter_dimensions.as_ref()?.index_vector_dim.to_string())),
    ("indices_are_sorted", |i| flag(i.indices_are_sorted)),
    ("unique_indices", |i| flag(i.unique_indices)),
    ("domain", |i| {
        let [entry, exit] = [&i.domain_entry_sharding, &i.domain_exit_sharding].map(|side| side.as_deref().map(|side| sharding::text(i.module, side, false)));
        Some(format!("{{kind=\"sharding\", entry={}, exit={}}}", exit?, entry?))
    }),
    ("delta", |i| when(i.is(&["rng-get-and-update-state"]) || i.delta != 0, i.delta)),
    ("algorithm", |i| when(i.is(&["rng-bit-generator"]), named(i.rng_algorithm, "rng_default rng_three_fry rng_philox"))),
];

/// The instruction's attributes, each as `key=value`.
pub(super) fn each(module: &Module, id: NodeId) -> impl Iterator<Item = impl Display> {
    let instruction = In { module, id, proto: &module[id].proto };
    ATTRIBUTES.iter().filter_map(move |(key, value)| {
        value(&instruction).map(|value| fmt::from_fn(move |out| write!(out, "{key}={value}")))
    })
}

fn dimensions(i: &In) -> Option<String> {
    if i.dimensions.is_empty() && i.is(&["map"]) {
        return Some(set(&(0..i.module[i.id].shape().dimensions.len()).collect::<Vec<_>>()).to_string());
    }
    when(
        if i.dimensions.is_empty() { i.is(ALWAYS_HAVE_DIMENSIONS) } else { !i.is(&["iota", "reshape"]) },
        set(&i.dimensions),
    )
}

/// It shows only if it is not the one that the operands' type implies.
fn comparison_type(i: &In) -> Option<String> {
    let stated = Some(i.comparison_type.as_str()).filter(|stated| !stated.is_empty())?;
    let operand = Element::of(i.module[*i.module[i.id].operands.first()?].shape().element_type);
    let implied = match operand.map(|element| (element.encoding, element.name.as_bytes()[0])) {
        Some((Encoding::Signed, _) | (_, b's')) => "SIGNED",
        Some((_, b'u' | b'p')) => "UNSIGNED",
        _ => "FLOAT",
    };
    when(stated != implied, name(stated, false))
}

fn slice(i: &In) -> Option<String> {
    let has_strides = i.slice_dimensions.iter().any(|range| range.stride != 1);
    let ranges = list(&i.slice_dimensions, ", ", |range, out| match has_strides {
        true => write!(out, "[{}:{}:{}]", range.start, range.limit, range.stride),
        false => write!(out, "[{}:{}]", range.start, range.limit),
    });
    (!i.slice_dimensions.is_empty() || i.is(&["slice"])).then(|| format!("{{{ranges}}}"))
}

fn padding(i: &In) -> Option<String> {
    let dimensions = &i.padding.as_ref()?.dimensions;
    let has_interior = dimensions.iter().any(|pad| pad.interior != 0);
    let pads = list(dimensions, "x", |pad, out| match has_interior {
        true => write!(out, "{}_{}_{}", pad.low, pad.high, pad.interior),
        false => write!(out, "{}_{}", pad.low, pad.high),
    });
    Some(pads.to_string())
}

fn window_text(window: &Window) -> String {
    type Part = (&'static str, &'static str, fn(&window::Dimension) -> String);
    const PARTS: [Part; 6] = [
        ("size", "", |one| one.size.to_string()),
        ("stride", "1", |one| one.stride.to_string()),
        ("pad", "0_0", |one| format!("{}_{}", one.padding_low, one.padding_high)),
        ("lhs_dilate", "1", |one| one.base_dilation.to_string()),
        ("rhs_dilate", "1", |one| one.window_dilation.to_string()),
        ("rhs_reversal", "0", |one| u8::from(one.reversal).to_string()),
    ];
    let part = |(key, usual, value): &Part| {
        let values: Vec<String> = window.dimensions.iter().map(value).collect();
        values.iter().any(|value| value != usual).then(|| format!("{key}={}", values.join("x")))
    };
    format!("{{{}}}", PARTS.iter().filter_map(part).collect::<Vec<_>>().join(" "))
}

/// As in `b01f_01io->b01f`.
fn dimension_labels(axes: &ConvolutionDimensions) -> String {
    let labels = |named: [(i64, &str); 2], spatial: &[i64]| {
        let spatial = spatial.iter().enumerate().map(|(label, &axis)| (axis, label.to_string()));
        let mut labels: Vec<(i64, String)> =
            spatial.chain(named.map(|(axis, label)| (axis, label.to_owned()))).collect();
        labels.sort();
        labels.into_iter().map(|(_, label)| label).collect::<String>()
    };
    format!(
        "{}_{}->{}",
        labels([(axes.input_batch, "b"), (axes.input_feature, "f")], &axes.input_spatial),
        labels([(axes.kernel_input_feature, "i"), (axes.kernel_output_feature, "o")], &axes.kernel_spatial),
        labels([(axes.output_batch, "b"), (axes.output_feature, "f")], &axes.output_spatial),
    )
}

pub(super) fn frontend(attributes: Option<&FrontendAttributes>, out: &mut Formatter) -> fmt::Result {
    let Some(attributes) = attributes.filter(|attributes| !attributes.map.is_empty()) else { return Ok(()) };
    let pairs =
        list(&attributes.map, ",", |(key, value), out| write!(out, "{}={}", name(key, false), json_or_quoted(value)));
    write!(out, ", frontend_attributes={{{pairs}}}")
}

pub(super) fn accuracy(accuracy: Option<&ResultAccuracy>, out: &mut Formatter) -> fmt::Result {
    match accuracy {
        Some(ResultAccuracy { mode: mode @ 1.., .. }) => {
            write!(out, ", result_accuracy={{mode={}}}", named(*mode, "default highest"))
        }
        Some(ResultAccuracy { tolerance: Some(within), .. }) => {
            let [atol, rtol] = [within.atol, within.rtol].map(|bound| general(bound, 6));
            write!(out, ", result_accuracy={{tolerance={{atol={atol},rtol={rtol},ulps={}}}}}", within.ulps)
        }
        _ => Ok(()),
    }
}
