//! Ops that work on each element alone.

use super::Cost;
use crate::hlo::Node;
use crate::hlo::element::Element;
use crate::hlo::proto::Shape;

pub(super) fn is_elementwise(opcode: &str) -> bool {
    const OPCODES: &[&str] = &[
        "add",
        "multiply",
        "subtract",
        "convert",
        "divide",
        "select",
        "compare",
        "maximum",
        "minimum",
        "negate",
        "and",
        "or",
        "not",
        "xor",
        "abs",
        "acos",
        "acosh",
        "asin",
        "asinh",
        "atan2",
        "atanh",
        "bitcast-convert",
        "cbrt",
        "ceil",
        "clamp",
        "complex",
        "cosh",
        "cosine",
        "count-leading-zeros",
        "erf",
        "exponential",
        "exponential-minus-one",
        "floor",
        "imag",
        "is-finite",
        "log",
        "log-plus-one",
        "logistic",
        "mulhi",
        "popcnt",
        "power",
        "real",
        "reduce-precision",
        "remainder",
        "round-nearest-afz",
        "round-nearest-even",
        "rsqrt",
        "shift-left",
        "shift-right-arithmetic",
        "shift-right-logical",
        "sign",
        "sine",
        "sinh",
        "sqrt",
        "stochastic-convert",
        "tan",
        "tanh",
    ];
    OPCODES.contains(&opcode)
}

/// The weight of an op that XLA has no measurement for.
const USUAL_CYCLES: u32 = 3;

/// The cycles that XLA measured on its reference GPU (sm_86), for the types of [`TYPES`]. 0 is not measured.
const TYPES: [&str; 13] = ["f16", "f32", "f64", "c64", "c128", "s8", "s16", "s32", "s64", "u8", "u16", "u32", "u64"];
#[rustfmt::skip]
const CYCLES: &[(&str, &[u32])] = &[
    ("add",                   &[  0,   0,   97,    0,    97]),
    ("subtract",              &[  0,   0,   97,    0,    97]),
    ("multiply",              &[  0,   0,   97,    0,   270]),
    ("divide",                &[  0,   0, 2016,  687,  7941, 370, 367, 306, 918, 306, 302, 115, 838]),
    ("power",                 &[975, 925, 5511, 3351, 18205, 392, 396,   0, 601, 388, 399,   0, 604]),
    ("atan2",                 &[482, 486, 3747, 5353, 39027]),
    ("cbrt",                  &[925, 867, 6339]),
    ("cosine",                &[691, 662, 1717,    0,  6613]),
    ("sine",                  &[  0, 662, 1789,    0,  5878]),
    ("exponential",           &[108,  86, 1652, 1360,  4028]),
    ("exponential-minus-one", &[396, 381, 1900, 1400,  4161]),
    ("log",                   &[266, 244,  608,  950,  7599]),
    ("log-plus-one",          &[284, 262, 2073,  842,  6962]),
    ("logistic",              &[226, 176, 2412]),
    ("rsqrt",                 &[ 97,  75,  698, 2383, 11318]),
    ("sqrt",                  &[ 97,  75,  986, 3193, 15606]),
    ("tanh",                  &[212, 190, 1609,    0,  9939]),
];

/// The cost of one element.
pub(super) fn cost(opcode: &str, result: &Shape) -> Cost {
    let column =
        Element::of(result.element_type).and_then(|element| TYPES.iter().position(|name| *name == element.name));
    let row = CYCLES.iter().find(|(name, _)| *name == opcode);
    let measured =
        row.zip(column).and_then(|((_, cycles), column)| cycles.get(column).copied()).filter(|&cycles| cycles > 0);
    Cost { flops: 1.0, weighted_flops: measured.unwrap_or(USUAL_CYCLES).into(), ..Cost::default() }
}

/// XLA charges for the branches of a concatenation, and heavily if the threads of a warp take different ones.
pub(super) fn concatenation_weight(node: &Node, first_operand: &Shape) -> f64 {
    let axis = node.proto.dimensions.first().copied().unwrap_or(0);
    if axis > 0 && first_operand.dimension(axis).is_some_and(|size| size % 32.0 != 0.0) { 400.0 } else { 6.0 }
}
