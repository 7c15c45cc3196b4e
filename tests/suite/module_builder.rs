//! HLO modules built instruction by instruction.

use prost::Message;
use xprof::hlo::proto::{
    Computation, DotDimensions, HloModule, HloProto, Instruction, Layout, OpMetadata, ProgramShape, ReplicaGroup, Shape,
};

pub const F32: i32 = 11;
pub const BF16: i32 = 16;

pub fn array(element_type: i32, dimensions: &[i64]) -> Shape {
    let minor_to_major = (0..dimensions.len() as i64).rev().collect();
    Shape {
        element_type,
        dimensions: dimensions.into(),
        layout: Some(Layout { minor_to_major, ..Layout::default() }.into()),
        is_dynamic_dimension: vec![false; dimensions.len()],
        ..Shape::default()
    }
}

/// Instructions go to the open computation, and the last computation is the entry. Ids count from 1.
#[derive(Default)]
pub struct ModuleBuilder {
    closed: Vec<(String, Vec<Instruction>)>,
    open: Vec<Instruction>,
    last_id: i64,
}

impl ModuleBuilder {
    pub fn add(&mut self, name: &str, opcode: &str, shape: &Shape, operands: &[i64]) -> i64 {
        self.last_id += 1;
        let parameters = self.open.iter().take_while(|earlier| earlier.opcode == "parameter").count();
        self.open.push(Instruction {
            name: name.into(),
            opcode: opcode.into(),
            id: self.last_id,
            shape: Some(shape.clone()),
            operand_ids: operands.into(),
            parameter_number: if opcode == "parameter" { parameters as i64 } else { 0 },
            ..Instruction::default()
        });
        self.last_id
    }

    pub fn last(&mut self) -> &mut Instruction {
        self.open.last_mut().unwrap()
    }

    pub fn comes_from(&mut self, op_name: &str, source_line: i32) {
        let (op_name, source_file) = (op_name.to_owned().into(), "model/train.py".into());
        self.last().metadata = Some(OpMetadata { op_name, source_file, source_line, ..OpMetadata::default() }.into());
    }

    /// Ends the open computation, whose last instruction is its root. Returns its id.
    pub fn close(&mut self, name: &str) -> i64 {
        self.closed.push((name.into(), std::mem::take(&mut self.open)));
        self.closed.len() as i64
    }

    pub fn to_bytes(&self, name: &str) -> Vec<u8> {
        let signature = |instructions: &[Instruction]| {
            let parameters = || instructions.iter().filter(|one| one.opcode == "parameter");
            Some(ProgramShape {
                parameters: parameters().filter_map(|one| one.shape.clone()).collect(),
                parameter_names: parameters().map(|one| one.name.clone()).collect(),
                result: instructions.last()?.shape.clone(),
            })
        };
        let computations = self.closed.iter().zip(1..).map(|((name, instructions), id)| Computation {
            name: name.clone(),
            id,
            root_id: instructions.last().map_or(0, |root| root.id),
            program_shape: signature(instructions),
            instructions: instructions.iter().map(|instruction| instruction.encode_to_vec().into()).collect(),
            ..Computation::default()
        });
        let (entry_name, entry) = self.closed.last().unwrap();
        let module = HloModule {
            name: name.into(),
            entry_computation_name: entry_name.clone(),
            entry_computation_id: self.closed.len() as i64,
            host_program_shape: signature(entry),
            computations: computations.map(|computation| computation.encode_to_vec().into()).collect(),
            ..HloModule::default()
        };
        HloProto { hlo_module: Some(module), buffer_assignment: None }.encode_to_vec()
    }
}

/// A layer on two devices: a bf16 product of 4096×4096 and 4096×4096 by cuBLAS, a fused tanh, and an all-reduce.
pub fn gpu_module() -> ModuleBuilder {
    let (mut module, matrix, scalar) = (ModuleBuilder::default(), array(BF16, &[4096, 4096]), array(BF16, &[]));
    let input = module.add("param_0", "parameter", &matrix, &[]);
    module.add("tanh.5", "tanh", &matrix, &[input]);
    module.comes_from("jit(step)/mlp/tanh", 13);
    let fused = module.close("fused_tanh");
    let terms = ["a", "b"].map(|name| module.add(name, "parameter", &scalar, &[]));
    module.add("add.1", "add", &scalar, &terms);
    let sum = module.close("sum");
    let factors = ["x", "w"].map(|name| module.add(name, "parameter", &matrix, &[]));
    let product = module.add("custom-call.1", "custom-call", &matrix, &factors);
    module.comes_from("jit(step)/mlp/dot_general", 12);
    module.last().custom_call_target = "__cublas$gemm".into();
    module.last().custom_call_api_version = 1;
    let axes = r#"{"lhs_contracting_dimensions":["1"],"rhs_contracting_dimensions":["0"]}"#;
    module.last().backend_config = format!(r#"{{"gemm_backend_config":{{"dot_dimension_numbers":{axes}}}}}"#).into();
    let activation = module.add("loop_tanh_fusion.2", "fusion", &matrix, &[product]);
    module.comes_from("jit(step)/mlp/tanh", 13);
    (module.last().fusion_kind, module.last().called_computation_ids) = ("kLoop".into(), vec![fused]);
    let start = module.add("all-reduce-start", "all-reduce-start", &matrix, &[activation]);
    module.comes_from("jit(step)/psum", 20);
    module.last().called_computation_ids = vec![sum];
    module.last().replica_groups = vec![ReplicaGroup { replica_ids: vec![0, 1] }];
    module.add("all-reduce-done", "all-reduce-done", &matrix, &[start]);
    module.close("main");
    module
}

pub fn contracting(lhs_axis: i64, rhs_axis: i64) -> DotDimensions {
    DotDimensions { lhs_contracting: vec![lhs_axis], rhs_contracting: vec![rhs_axis], ..DotDimensions::default() }
}
