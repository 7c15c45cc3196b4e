//! Built profiles of any size, in shapes that each strain another part of the program.

use prost::Message;
use xprof::hlo::proto::{Computation, HloModule, HloProto, Instruction, OpMetadata, Shape as ArrayShape};
use xprof::xplane::SpaceBuilder;
use xprof::xplane::StatType::{self, *};

const F32: i32 = 11;
const TUPLE: i32 = 13;
const STEP_EVENTS: i64 = 1000;
const MODULE_INSTRUCTIONS: i64 = 100_000;

/// Adds the nth of some units of work to a profile.
pub type Shape = fn(&mut SpaceBuilder, i64, i64);

pub const SHAPES: [(&str, Shape); 6] = [
    ("gpu-job", gpu_job),
    ("one-line", |profile, nth, _| host_op(profile, 1, nth % 50, nth)),
    ("10k-lines", |profile, nth, _| host_op(profile, nth % 10_000, nth % 50, nth)),
    ("1m-names", |profile, nth, _| host_op(profile, 1, nth % 1_000_000, nth)),
    ("deep-stacks", deep_stacks),
    ("large-hlo", large_hlo),
];

/// Shapes that no real profile has at any great size. They show a time that grows faster than the input.
pub const EXTREMES: [(&str, Shape); 4] = [
    ("wide-tuple", wide_tuple),
    ("many-stats", many_stats),
    ("step-per-line", |profile, nth, _| {
        profile.host().line(nth, "thread").event("train", 1000 * nth, 900).stat(StepNum, nth);
        profile.host().line(nth, "thread").event("op:MatMul", 1000 * nth, 700);
    }),
    ("many-devices", |profile, nth, _| _ = profile.gpu(nth as u32).line(7, "Stream #7").event("gemm", 1000 * nth, 700)),
];

/// A trial tells how many units make the size.
pub fn build(shape: Shape, size_bytes: usize) -> Vec<u8> {
    let with_units = |units: usize| {
        let mut profile = SpaceBuilder::new();
        (0..units as i64).for_each(|nth| shape(&mut profile, nth, units as i64));
        profile.to_bytes()
    };
    let scaled = |units: usize| (units as f64 * size_bytes as f64 / with_units(units).len() as f64) as usize;
    // Names take a fixed part of the size, which one small trial would count too often.
    with_units(scaled(scaled(size_bytes / 1000)))
}

fn host_op(profile: &mut SpaceBuilder, line: i64, name: i64, nth: i64) {
    profile.host().line(line, "thread").event(format!("op{name}:MatMul"), 1000 * nth, 700);
}

fn gpu_job(profile: &mut SpaceBuilder, nth: i64, _units: i64) {
    let name = format!("fusion.{}", nth % STEP_EVENTS);
    let mut main = profile.host().line(1, "main");
    if nth % STEP_EVENTS == 0 {
        main.event("train", 1000 * nth, 1000 * STEP_EVENTS - 1).stat(StepNum, nth / STEP_EVENTS);
    }
    main.event("cuLaunchKernel", 1000 * nth, 100).stat(CorrelationId, nth);
    let mut stream = profile.gpu(nth as u32 % 4).line(7, "Stream #7");
    let kernel = stream.event(&name, 1000 * nth + 200, 700).stat(CorrelationId, nth);
    kernel.interned(HloOp, &name).interned(StatType::HloModule, "jit_step");
}

fn deep_stacks(profile: &mut SpaceBuilder, nth: i64, _units: i64) {
    let depth = nth % 500;
    let name = format!("$model.py:{depth} call");
    profile.host().line(1, "python").event(name, 1000 * (nth - depth) + depth, 400_000 - 2 * depth);
}

/// A unit is a stat of one event.
fn many_stats(profile: &mut SpaceBuilder, nth: i64, units: i64) {
    if nth == 0 {
        let mut line = profile.host().line(1, "thread");
        (0..units).fold(line.event("op:MatMul", 0, 700), |event, nth| event.stat(format!("key{nth}").as_str(), nth));
    }
}

/// A unit is an instruction, and an operand of the module's result.
fn wide_tuple(profile: &mut SpaceBuilder, nth: i64, units: i64) {
    if nth == 0 {
        let mut instructions: Vec<Instruction> = (0..units).map(instruction).collect();
        let tuple_shapes = instructions.iter().filter_map(|operand| operand.shape.clone()).collect();
        instructions.push(Instruction {
            name: "result".into(),
            opcode: "tuple".into(),
            id: units + 1,
            operand_ids: (1..=units).collect(),
            shape: Some(ArrayShape { element_type: TUPLE, tuple_shapes, ..Default::default() }),
            ..Instruction::default()
        });
        profile.module("jit_step", 1, &module(instructions.into_iter()));
        let mut stream = profile.gpu(0).line(7, "Stream #7");
        let kernel = stream.event("tanh", 0, 700).stat(ProgramId, 1);
        kernel.interned(HloOp, "tanh.1").interned(StatType::HloModule, "jit_step");
    }
}

/// A unit is an instruction. Every module ran, and one instruction in a hundred has a kernel.
fn large_hlo(profile: &mut SpaceBuilder, nth: i64, units: i64) {
    let program = nth / MODULE_INSTRUCTIONS + 1;
    let place = nth % MODULE_INSTRUCTIONS;
    if place == 0 {
        profile.module("jit_step", program as u64, &module((0..MODULE_INSTRUCTIONS.min(units - nth)).map(instruction)));
    }
    if place % 100 == 1 {
        let name = format!("tanh.{place}");
        let mut stream = profile.gpu(0).line(7, "Stream #7");
        let kernel = stream.event(&name, 1000 * nth, 700).stat(ProgramId, program);
        kernel.interned(HloOp, &name).interned(StatType::HloModule, "jit_step");
    }
}

fn instruction(place: i64) -> Instruction {
    let op_name = format!("jit(step)/transformer/layer_{}/mlp/activation/tanh", place / 100).into();
    let source_file = "/home/user/project/models/transformer.py".into();
    let opcode = if place == 0 { "parameter" } else { "tanh" };
    Instruction {
        name: format!("{opcode}.{place}"),
        opcode: opcode.into(),
        id: place + 1,
        operand_ids: Vec::from_iter((place > 0).then_some(place)),
        shape: Some(ArrayShape { element_type: F32, dimensions: vec![8, 128 + place % 64], ..Default::default() }),
        metadata: Some(OpMetadata { op_name, source_file, source_line: 12, ..Default::default() }.into()),
        ..Instruction::default()
    }
}

/// The last instruction is its root.
fn module(instructions: impl Iterator<Item = Instruction>) -> Vec<u8> {
    let instructions: Vec<_> = instructions.map(|instruction| instruction.encode_to_vec().into()).collect();
    let root_id = instructions.len() as i64;
    let entry = Computation { name: "main".into(), id: 1, root_id, instructions, ..Computation::default() };
    let computations = vec![entry.encode_to_vec().into()];
    let module = HloModule { name: "jit_step".into(), entry_computation_id: 1, computations, ..Default::default() };
    HloProto { hlo_module: Some(module), buffer_assignment: None }.encode_to_vec()
}
