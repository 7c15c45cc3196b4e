//! Tables of numbers in few bytes, which are quick to write and to read since all rows of a table have one size.

use std::array;

const WORD_BYTES: usize = size_of::<u64>();
const MOST_COLUMNS: usize = 4;
/// A number starts within this many bytes of its row. Masking its place with it spares a check of bounds.
const PLACE_MASK: usize = MOST_COLUMNS * WORD_BYTES - 1;
/// A row is read and written in whole words, which reach into what follows it.
const REACH_BYTES: usize = PLACE_MASK + WORD_BYTES;

/// Most clocks tick in nanoseconds, and such times are stored in those.
const PS_IN_NS: u64 = 1000;
const IS_IN_NS: u8 = 0x80;

/// An exact division: a product with the inverse of the divisor's odd part, and a rotation for its powers of two.
#[derive(Clone, Copy)]
struct Divisor {
    inverse: u64,
    twos: u32,
}

impl Divisor {
    const ONE: Self = Self { inverse: 1, twos: 0 };
    const THOUSAND: Self = Self { inverse: 0x1cac_0831_26e9_78d5, twos: 3 };

    /// If there is a remainder, the result is larger than any true quotient.
    #[inline(always)]
    fn divide(self, number: u64) -> u64 {
        number.wrapping_mul(self.inverse).rotate_right(self.twos)
    }
}

/// Appends some rows. Their count is not stored, and no rows take no bytes.
#[inline(always)]
pub(super) fn pack<const N: usize>(rows: impl ExactSizeIterator<Item = [u64; N]> + Clone, out: &mut Vec<u8>) {
    const { assert!(N <= MOST_COLUMNS) };
    if rows.len() == 0 {
        return;
    }
    let mut plain_bits = [0; N];
    let mut divided_bits = [0; N];
    for row in rows.clone() {
        for column in 0..N {
            plain_bits[column] |= row[column];
            divided_bits[column] |= Divisor::THOUSAND.divide(row[column]);
        }
    }
    let mut row_bytes = 0;
    let columns: [(usize, Divisor); N] = array::from_fn(|column| {
        let is_in_ns = divided_bits[column] <= u64::MAX / PS_IN_NS;
        let bits = if is_in_ns { divided_bits[column] } else { plain_bits[column] };
        let width = WORD_BYTES - bits.leading_zeros() as usize / 8;
        out.push(width as u8 | if is_in_ns { IS_IN_NS } else { 0 });
        row_bytes += width;
        (row_bytes - width, if is_in_ns { Divisor::THOUSAND } else { Divisor::ONE })
    });
    let mut at = out.len();
    out.resize(at + row_bytes * rows.len() + REACH_BYTES, 0);
    let room = out.as_mut_slice();
    for row in rows {
        let bytes = &mut room[at..at + REACH_BYTES];
        for column in 0..N {
            let (place, divisor) = columns[column];
            bytes[place & PLACE_MASK..][..WORD_BYTES].copy_from_slice(&divisor.divide(row[column]).to_le_bytes());
        }
        at += row_bytes;
    }
    out.truncate(at);
}

/// Ends a series of tables.
pub(super) fn finish(out: &mut Vec<u8>) {
    out.extend([0; REACH_BYTES]);
}

/// Takes the next table that [`pack`] wrote, of `count` rows.
#[inline(always)]
pub(super) fn unpack<'t, const N: usize>(
    rest: &mut &'t [u8],
    count: usize,
) -> impl ExactSizeIterator<Item = [u64; N]> + use<'t, N> {
    let (head, table) = rest.split_at(N);
    let mut row_bytes = 0;
    let columns: [(usize, u64, u64); N] = array::from_fn(|column| {
        let width = usize::from(head[column] & !IS_IN_NS).min(WORD_BYTES);
        let mask = u64::MAX.checked_shr(8 * (WORD_BYTES - width) as u32).unwrap_or(0);
        row_bytes += width;
        (row_bytes - width, mask, if head[column] & IS_IN_NS == 0 { 1 } else { PS_IN_NS })
    });
    if count > 0 {
        *rest = &table[row_bytes * count..];
    }
    (0..count).map(
        #[inline(always)]
        move |nth| {
            let bytes = &table[row_bytes * nth..][..REACH_BYTES];
            let mut row = [0; N];
            for column in 0..N {
                let (place, mask, unit) = columns[column];
                let word = bytes[place & PLACE_MASK..].first_chunk().copied().unwrap_or_default();
                row[column] = (u64::from_le_bytes(word) & mask) * unit;
            }
            row
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_of_any_widths_come_back_as_they_were() {
        let tables = [
            vec![[0; 4], [0; 4]],
            vec![[3000, 1, 0, 7], [255_000, u64::MAX, 0, 8], [256_000, 2, 0, 256]],
            vec![],
            vec![[u64::MAX / 1000 * 1000, 125, 8, 500], [1000, 1000, 1000, 1000]],
            vec![[u64::MAX; 4]],
        ];
        let mut bytes = Vec::new();
        for table in &tables {
            pack(table.iter().copied(), &mut bytes);
        }
        finish(&mut bytes);
        let mut rest = bytes.as_slice();
        for table in &tables {
            assert_eq!(&Vec::from_iter(unpack::<4>(&mut rest, table.len())), table);
        }
    }

    #[test]
    fn whole_nanoseconds_take_fewer_bytes() {
        let mut bytes = Vec::new();
        pack([[255_000], [1000]].into_iter(), &mut bytes);
        assert_eq!(bytes, [IS_IN_NS | 1, 255, 1]);
    }
}
