//! Matrix products and convolutions, as instructions and as calls of libraries.

use serde_json::Value;

use super::Cost;
use crate::hlo::element::{DataType, Element};
use crate::hlo::proto::{Instruction, Shape, window};
use crate::hlo::{Module, NodeId};

const HIGHEST_PRECISION: i32 = 2;

/// XLA's `PrecisionConfig.Algorithm` from 1 up: its name in a backend's settings, the type that the hardware multiplies
/// in, and how many such products make one.
const ALGORITHMS: [(&str, DataType, f64); 15] = [
    ("ALG_DOT_ANY_F8_ANY_F8_F32", DataType::Fp8, 1.0),
    ("ALG_DOT_ANY_F8_ANY_F8_F32_FAST_ACCUM", DataType::Fp8, 1.0),
    ("ALG_DOT_F16_F16_F16", DataType::Fp16, 1.0),
    ("ALG_DOT_F16_F16_F32", DataType::Fp16, 1.0),
    ("ALG_DOT_BF16_BF16_BF16", DataType::Bf16, 1.0),
    ("ALG_DOT_BF16_BF16_F32", DataType::Bf16, 1.0),
    ("ALG_DOT_BF16_BF16_F32_X3", DataType::Bf16, 3.0),
    ("ALG_DOT_BF16_BF16_F32_X6", DataType::Bf16, 6.0),
    ("ALG_DOT_TF32_TF32_F32", DataType::Tf32, 1.0),
    ("ALG_DOT_TF32_TF32_F32_X3", DataType::Tf32, 3.0),
    ("ALG_DOT_F32_F32_F32", DataType::Fp32, 1.0),
    ("ALG_DOT_F64_F64_F64", DataType::Fp64, 1.0),
    ("ALG_DOT_BF16_BF16_F32_X9", DataType::Bf16, 9.0),
    ("ALG_DOT_BF16_BF16_FP8X3", DataType::Fp8, 3.0),
    ("ALG_DOT_BF16_BF16_FP8X4", DataType::Fp8, 4.0),
];

pub(super) fn cost(module: &Module, id: NodeId) -> Option<Cost> {
    let node = &module[id];
    let proto = &*module[id].proto;
    let operand = |index: usize| node.operands.get(index).map(|&operand| module[operand].shape());
    let config = || serde_json::from_slice::<Value>(module.backend_config(id)).ok();
    // The other results of a library call are scratch space.
    let result = node.shape().first();
    let operand_bytes = super::operand_bytes(module, id);
    let mut is_exact =
        proto.precision_config.as_ref().is_some_and(|config| config.operand_precision.contains(&HIGHEST_PRECISION));
    let algorithm_number = proto.precision_config.as_ref().and_then(|config| usize::try_from(config.algorithm).ok());
    let mut algorithm = algorithm_number.and_then(|number| ALGORITHMS.get(number.checked_sub(1)?));
    let flops = match (node.opcode(), proto.custom_call_target.as_str()) {
        ("dot" | "scaled-dot", _) => {
            dot_flops(operand(0)?, result, proto.dot_dimensions.as_ref()?.lhs_contracting.iter().copied())?
        }
        ("ragged-dot", _) => {
            let ragged = proto.ragged_dot_dimensions.as_ref()?;
            let contracting = &ragged.dot.as_ref()?.lhs_contracting;
            // If the groups divide the contracted axis, each has a result of its own and only a part of the work.
            let is_contracted = ragged.lhs_ragged.iter().any(|axis| contracting.contains(axis));
            dot_flops(operand(0)?, result, contracting.iter().copied())?
                / if is_contracted { result.dimension(0)?.max(1.0) } else { 1.0 }
        }
        (_, target) if is_gemm(target) => {
            let gemm = gemm_config(module, id)?;
            is_exact |= gemm["precision_config"]["operand_precision"][0] == "HIGHEST";
            algorithm =
                ALGORITHMS.iter().find(|(name, ..)| gemm["precision_config"]["algorithm"] == *name).or(algorithm);
            dot_flops(operand(0)?, result, gemm_axes(&gemm, "lhs_contracting_dimensions")?.into_iter())?
        }
        // The labels of a backward convolution are those of the forward one.
        (_, "__cudnn$convBackwardInput") => convolution_flops(proto, result, operand(1)?, operand(0)?)?,
        (_, "__cudnn$convBackwardFilter") => convolution_flops(proto, operand(0)?, result, operand(1)?)?,
        (opcode, target)
            if opcode == "convolution" || (target.starts_with("__cudnn$conv") && !target.contains("Reorder")) =>
        {
            convolution_flops(proto, operand(0)?, operand(1)?, result)?
        }
        (_, target) if target.starts_with("__cudnn$fmha") => {
            attention_flops(&config()?, operand(0)?, target.contains("Backward"))?
        }
        _ => return stated_cost(&config()?),
    };
    let (product_type, passes) = match (algorithm, Element::of(operand(0)?.element_type)?.data_type()) {
        (Some(&(_, data_type, passes)), _) => (data_type, passes),
        (None, DataType::Fp32) if !is_exact => (DataType::Tf32, 1.0),
        (None, data_type) => (data_type, 1.0),
    };
    let bytes = operand_bytes + result.bytes();
    Some(Cost { flops, bytes, product_type: Some(product_type), repeated_flops: (passes - 1.0) * flops })
}

/// A product of `batch` pairs of matrices, `m × k` by `k × n`. A convolution counts as the product that it unfolds into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Product {
    pub batch: u64,
    pub m: u64,
    pub n: u64,
    pub k: u64,
}

impl Product {
    fn multiplications(&self) -> u64 {
        [self.m, self.n, self.k].into_iter().fold(self.batch, u64::saturating_mul)
    }
}

impl Module {
    /// The sizes of an instruction's matrix product, or of the largest one in a fusion.
    pub fn product(&self, id: NodeId) -> Option<Product> {
        self.largest_product(id).map(|(_, product)| product)
    }

    /// The same, and the instruction that it is.
    pub fn largest_product(&self, id: NodeId) -> Option<(NodeId, Product)> {
        let Some(fused) = self[id].fused() else { return Some((id, self.own_product(id)?)) };
        let products = self.computations[fused].nodes.clone().filter_map(|inner| self.largest_product(inner));
        products.max_by_key(|(_, product)| product.multiplications())
    }

    fn own_product(&self, id: NodeId) -> Option<Product> {
        let proto = &*self[id].proto;
        let operand = |index: usize| self[id].operands.get(index).map(|&operand| self[operand].shape());
        let result = self[id].shape().first();
        let [batch, m, k] = match (self[id].opcode(), proto.custom_call_target.as_str()) {
            ("dot" | "scaled-dot", _) => {
                let axes = proto.dot_dimensions.as_ref()?;
                left_sizes(operand(0)?, &axes.lhs_batch, &axes.lhs_contracting)?
            }
            (_, target) if is_gemm(target) => {
                let gemm = gemm_config(self, id)?;
                let axes = |key: &str| gemm_axes(&gemm, key).unwrap_or_default();
                left_sizes(operand(0)?, &axes("lhs_batch_dimensions"), &axes("lhs_contracting_dimensions"))?
            }
            ("convolution", _) | (_, "__cudnn$convForward" | "__cudnn$convBiasActivationForward") => {
                let features = result.dimension(proto.convolution_dimensions.as_deref()?.output_feature)?;
                let flops = convolution_flops(proto, operand(0)?, operand(1)?, result)?;
                [1.0, result.elements() / features, (flops / 2.0 / result.elements()).round()]
            }
            _ => return None,
        };
        let [batch, m, n, k] = [batch, m, result.elements() / (batch * m), k].map(|size| size as u64);
        Some(Product { batch, m, n, k })
    }
}

/// The batch, the rows and the contracted length of a product's left operand.
fn left_sizes(lhs: &Shape, batch_axes: &[i64], contracted_axes: &[i64]) -> Option<[f64; 3]> {
    let size = |axes: &[i64]| axes.iter().map(|&axis| lhs.dimension(axis)).product::<Option<f64>>();
    let batch = size(batch_axes)?;
    let k = size(contracted_axes)?;
    Some([batch, lhs.elements() / (batch * k), k])
}

/// hipBLASLt goes by the same targets as cuBLAS.
fn is_gemm(target: &str) -> bool {
    target.starts_with("__cublas$") && !target.contains("triangular") && !target.contains("grouped")
}

fn gemm_config(module: &Module, id: NodeId) -> Option<Value> {
    let mut config = serde_json::from_slice::<Value>(module.backend_config(id)).ok()?;
    Some(config.get_mut("gemm_backend_config").map(Value::take).unwrap_or(config))
}

fn gemm_axes(gemm: &Value, key: &str) -> Option<Vec<i64>> {
    let axes = gemm["dot_dimension_numbers"][key].as_array()?;
    Some(axes.iter().map(|axis| number(axis).map_or(-1, |axis| axis as i64)).collect())
}

/// JSON from protobuf has 64-bit numbers as strings.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number| number.is_finite() && *number >= 0.0)
}

fn dot_flops(lhs: &Shape, result: &Shape, contracted_axes: impl Iterator<Item = i64>) -> Option<f64> {
    Some(2.0 * result.elements() * contracted_axes.map(|axis| lhs.dimension(axis)).product::<Option<f64>>()?)
}

/// Two products going forward, over the batch, the heads, both sequences and the width of a head, and five going back.
/// A causal mask halves them.
fn attention_flops(config: &Value, query: &Shape, is_backward: bool) -> Option<f64> {
    let attention = &config["cudnn_fmha_backend_config"];
    let scores: f64 =
        attention["intermediate_tensor_shape"]["dimensions"].as_array()?.iter().map(number).product::<Option<f64>>()?;
    let is_causal = attention["mask_type"].as_str().is_some_and(|mask| mask.contains("CAUSAL"));
    Some(
        if is_backward { 10.0 } else { 4.0 }
            * scores
            * *query.dimensions.last()? as f64
            * if is_causal { 0.5 } else { 1.0 },
    )
}

/// A Pallas kernel can come with its author's estimate.
fn stated_cost(config: &Value) -> Option<Cost> {
    let estimate = [&config["cost_estimate"], &config["custom_call_config"]["cost_estimate"]]
        .into_iter()
        .find(|one| one.is_object())?;
    let cost = Cost { bytes: number(&estimate["bytes_accessed"])?, ..Cost::counted(number(&estimate["flops"])?) };
    // Zeros stand in for an estimate that was not made.
    (cost != Cost::default()).then_some(cost)
}

/// Only the products that meet real input count, not those with padding or the holes of a dilated input.
fn convolution_flops(proto: &Instruction, input: &Shape, kernel: &Shape, output: &Shape) -> Option<f64> {
    let axes = proto.convolution_dimensions.as_deref()?;
    let features = input.dimension(axes.input_feature)? / proto.feature_group_count.max(1) as f64
        * output.dimension(axes.output_feature)?;
    let mut products = features * (input.dimension(axes.input_batch)? / proto.batch_group_count.max(1) as f64);
    for (nth, window) in proto.window.iter().flat_map(|window| &window.dimensions).enumerate() {
        let size = |shape: &Shape, spatial: &[i64]| shape.dimension(*spatial.get(nth)?).map(|size| size as i128);
        products *= real_positions(
            window,
            size(input, &axes.input_spatial)?,
            size(kernel, &axes.kernel_spatial)?,
            size(output, &axes.output_spatial)?,
        )?;
    }
    Some(2.0 * products)
}

/// Along one axis, the pairs of an output and a kernel position that fall on an element of the input.
fn real_positions(window: &window::Dimension, input: i128, kernel: i128, output: i128) -> Option<f64> {
    /// Bounds the work on absurd shapes.
    const MOST_STEPS: i128 = 1 << 22;
    let [stride, gap, spacing] = [window.stride, window.window_dilation, window.base_dilation]
        .map(|step| i128::from(step.clamp(1, i32::MAX.into())));
    if kernel.saturating_mul(spacing.min(output)) > MOST_STEPS {
        return None;
    }
    let mut count = 0;
    for shift in (0..kernel).map(|tap| tap * gap - i128::from(window.padding_low)) {
        // Output `o` reads place `o × stride + shift` of the dilated input, which has elements `spacing` apart.
        let first = (stride - 1 - shift).div_euclid(stride).max(0);
        let last = ((input - 1) * spacing - shift).div_euclid(stride).min(output - 1);
        let starts = (first..=last.min(first + spacing - 1)).filter(|start| (start * stride + shift) % spacing == 0);
        count += starts.map(|start| (last - start) / spacing + 1).sum::<i128>();
    }
    Some(count as f64)
}
