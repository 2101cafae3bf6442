//! The standard's `external32`: big-endian numbers of fixed sizes.

use super::Layout;
use crate::region::Region;

/// How a basic type's numbers are written. A complex type has two.
#[derive(Clone, Copy)]
pub struct External {
    /// The bytes of a number, here and there.
    native: usize,
    external: usize,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Signed,
    Plain,
    /// The x87's 80 bits, which become IEEE's 128.
    Extended,
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Out,
    In,
}

/// Those of an IEEE quad's fraction that the x87's 63 leave over.
const FURTHER_BITS: u32 = 112 - 63;

impl External {
    /// A number is as long as its type's alignment.
    pub(super) fn of(name: &str, size: usize, native: usize) -> Self {
        let (external, form) = match name {
            "LONG" => (4, Form::Signed),
            "UNSIGNED_LONG" => (4, Form::Plain),
            "WCHAR" => (2, Form::Plain),
            _ if name.contains("LONG_DOUBLE") && cfg!(target_arch = "x86_64") => {
                (16, Form::Extended)
            }
            _ => (native.min(size), Form::Plain),
        };
        Self { native, external, form }
    }

    fn convert(self, way: Way, from: &[u8], to: &mut [u8]) {
        let mut word = [0; 16];
        word[..from.len()].copy_from_slice(from);
        if way == Way::In {
            word[..from.len()].reverse();
        }
        let bits = u128::from_le_bytes(word);
        let (fraction, unused) = ((1 << 63) - 1, 128 - 8 * from.len() as u32);
        let bits = match (self.form, way) {
            (Form::Plain, _) => bits,
            (Form::Signed, _) => (((bits << unused) as i128) >> unused) as u128,
            (Form::Extended, Way::Out) => bits >> 64 << 112 | (bits & fraction) << FURTHER_BITS,
            // The x87 spells out the leading bit, which is set unless the exponent is zero.
            (Form::Extended, Way::In) => {
                bits >> 112 << 64
                    | u128::from(bits << 1 >> 113 != 0) << 63
                    | bits >> FURTHER_BITS & fraction
            }
        };
        to.copy_from_slice(&bits.to_le_bytes()[..to.len()]);
        if way == Way::Out {
            to.reverse();
        }
    }
}

impl Layout {
    /// The bytes of one value.
    pub fn external_size(&self) -> usize {
        match self.external {
            Some(number) => self.size / number.native * number.external,
            None => self.parts().map(|(part, count)| count * part.external_size()).sum(),
        }
    }

    /// From packed values to `external32`, for as long as both last.
    pub fn externalize(&self, packed: Region, external: Region) {
        self.convert(Way::Out, packed.len().div_ceil(self.size.max(1)), &mut [packed, external]);
    }

    /// The other way. It gives the number of bytes that it wrote.
    pub fn internalize(&self, external: Region, packed: Region) -> usize {
        let mut rest = [external, packed];
        self.convert(Way::In, packed.len().div_ceil(self.size.max(1)), &mut rest);
        packed.len() - rest[1].len()
    }

    /// `rest` is what is left to read, and to write.
    fn convert(&self, way: Way, count: usize, rest: &mut [Region; 2]) {
        let Some(number @ External { native, external, .. }) = self.external else {
            let parts = (0..count).flat_map(|_| self.parts());
            return parts.for_each(|(part, count)| part.convert(way, count, rest));
        };
        let (read, written) = if way == Way::Out { (native, external) } else { (external, native) };
        for _ in 0..count * self.size / native {
            let ([from, to], mut converted) = (*rest, [0; 16]);
            if from.len() < read || to.len() < written {
                return rest[0] = Region::EMPTY;
            }
            from.slice(0..read).read(|from| number.convert(way, from, &mut converted[..written]));
            to.slice(0..written).write(&converted[..written]);
            *rest = [from.slice(read..from.len()), to.slice(written..to.len())];
        }
    }
}
