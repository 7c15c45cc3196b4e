//! Figures for each of very many steps. Most are zero or small, so they are kept as varints.

use prost::encoding::{decode_varint, encode_varint};

use super::Times;

/// A list of numbers for each step. The lists may be set in any order.
#[derive(Clone, Debug, Default)]
pub(super) struct Packed {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Packed {
    pub fn set(&mut self, step: usize, numbers: impl Iterator<Item = u64>) {
        if self.starts.len() <= step {
            self.starts.resize(step + 1, usize::MAX);
        }
        self.starts[step] = self.bytes.len();
        // Each number is stored one higher, so that 0 can end the list.
        for number in numbers.map(|number| number.saturating_add(1)).chain([0]) {
            encode_varint(number, &mut self.bytes);
        }
    }

    pub fn get(&self, step: usize) -> impl Iterator<Item = u64> {
        let mut rest = self.starts.get(step).and_then(|&start| self.bytes.get(start..)).unwrap_or_default();
        std::iter::from_fn(move || decode_varint(&mut rest).ok()?.checked_sub(1)).fuse()
    }
}

/// The times of one step, in a tenth of their size.
#[derive(Clone, Debug)]
pub(super) struct PackedTimes(Box<[u8]>);

impl PackedTimes {
    pub fn new(times: &Times) -> Self {
        let mut bytes = Vec::new();
        for number in times.numbers() {
            encode_varint(number, &mut bytes);
        }
        Self(bytes.as_slice().into())
    }

    pub fn unpack(&self) -> Times {
        let mut rest = &*self.0;
        Times::from_numbers(&mut std::iter::from_fn(|| decode_varint(&mut rest).ok()))
    }
}

/// The mean device of each step.
#[derive(Clone, Debug, Default)]
pub(super) struct Means(Packed);

impl Means {
    pub fn set(&mut self, step: usize, devices: u64, times: &Times, categories: &[(u32, u64)]) {
        let categories = categories.iter().flat_map(|&(category, time_ps)| [category.into(), time_ps]);
        self.0.set(step, std::iter::once(devices).chain(times.numbers()).chain(categories));
    }

    /// How many devices the mean is over.
    pub fn devices(&self, step: usize) -> u64 {
        self.0.get(step).next().unwrap_or(0)
    }

    /// The times, and the time of each HLO category by its number.
    pub fn get(&self, step: usize) -> (Times, impl Iterator<Item = (u32, u64)>) {
        let mut numbers = self.0.get(step).skip(1);
        let times = Times::from_numbers(&mut numbers);
        (times, std::iter::from_fn(move || Some((numbers.next()? as u32, numbers.next()?))))
    }
}

/// What the search for stragglers needs of one device in one step.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub device: u32,
    /// From its first op in the step to its last.
    pub work_ps: u64,
    /// Its wait for the others, if it takes part in any collective.
    pub wait_ps: Option<u64>,
}

#[derive(Default)]
pub(super) struct Samples(Packed);

impl Samples {
    pub fn set(&mut self, step: usize, samples: &[Sample]) {
        let numbers = |sample: &Sample| {
            [sample.device.into(), sample.work_ps, sample.wait_ps.map_or(0, |wait_ps| wait_ps.saturating_add(1))]
        };
        self.0.set(step, samples.iter().flat_map(numbers));
    }

    pub fn get(&self, step: usize) -> impl Iterator<Item = Sample> {
        let mut numbers = self.0.get(step);
        std::iter::from_fn(move || {
            Some(Sample {
                device: numbers.next()? as u32,
                work_ps: numbers.next()?,
                wait_ps: numbers.next()?.checked_sub(1),
            })
        })
    }
}
