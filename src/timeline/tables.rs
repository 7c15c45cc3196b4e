//! Lists of numbers in few bytes, which are quick to write and to read since all of a list have one width.

/// Most clocks tick in nanoseconds, and such times are stored in those.
const PS_IN_NS: u64 = 1000;
const IS_IN_NS: u8 = 0x80;
const WORD_BYTES: usize = size_of::<u64>();

/// Appends some numbers. Their count is not stored.
#[inline(always)]
pub(super) fn pack(numbers: impl ExactSizeIterator<Item = u64> + Clone, out: &mut Vec<u8>) {
    let mut all_bits = 0;
    let mut are_whole_ns = true;
    for number in numbers.clone() {
        all_bits |= number;
        are_whole_ns &= number.is_multiple_of(PS_IN_NS);
    }
    let is_in_ns = are_whole_ns && all_bits > 0;
    let largest = if is_in_ns { (u64::MAX >> all_bits.leading_zeros()) / PS_IN_NS } else { all_bits };
    let width = WORD_BYTES - largest.leading_zeros() as usize / 8;
    out.push(width as u8 | if is_in_ns { IS_IN_NS } else { 0 });
    if width == 0 {
        return;
    }
    let start = out.len();
    let end = start + width * numbers.len();
    out.resize(end + WORD_BYTES, 0);
    for (nth, number) in numbers.enumerate() {
        let stored = if is_in_ns { number / PS_IN_NS } else { number };
        out[start + width * nth..][..WORD_BYTES].copy_from_slice(&stored.to_le_bytes());
    }
    out.truncate(end);
}

/// Ends a series of lists, whose last number is read as a whole word.
pub(super) fn finish(out: &mut Vec<u8>) {
    out.extend([0; WORD_BYTES]);
}

/// A list that [`pack`] wrote.
#[derive(Clone, Copy)]
pub(super) struct Column<'c> {
    bytes: &'c [u8],
    width: usize,
    mask: u64,
    unit: u64,
}

impl<'c> Column<'c> {
    /// Takes the next list, of `count` numbers.
    #[inline(always)]
    pub fn take(rest: &mut &'c [u8], count: usize) -> Self {
        let width = usize::from(rest[0] & !IS_IN_NS);
        let mask = u64::MAX.checked_shr(8 * (WORD_BYTES - width) as u32).unwrap_or(0);
        let column = Self { bytes: &rest[1..], width, mask, unit: if rest[0] & IS_IN_NS == 0 { 1 } else { PS_IN_NS } };
        *rest = &column.bytes[width * count..];
        column
    }

    pub fn is_all_zero(&self) -> bool {
        self.width == 0
    }

    #[inline(always)]
    pub fn get(&self, nth: usize) -> u64 {
        let word = self.bytes[self.width * nth..].first_chunk().copied().unwrap_or_default();
        (u64::from_le_bytes(word) & self.mask) * self.unit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_of_any_width_come_back_as_they_were() {
        let lists = [
            vec![0, 0],
            vec![3000, 255_000, 256_000],
            vec![1, u64::MAX],
            vec![],
            vec![u64::MAX / 1000 * 1000],
            vec![256],
        ];
        let mut bytes = Vec::new();
        for list in &lists {
            pack(list.iter().copied(), &mut bytes);
        }
        finish(&mut bytes);
        let mut rest = bytes.as_slice();
        for list in &lists {
            let column = Column::take(&mut rest, list.len());
            assert_eq!(&Vec::from_iter((0..list.len()).map(|nth| column.get(nth))), list);
        }
    }
}
