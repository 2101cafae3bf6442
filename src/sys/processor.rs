//! The processors whose caches have been measured to want treatment of their own.

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Processor {
    /// Cascade Lake and Cooper Lake share its model number.
    SkylakeXeon,
    IceLakeXeon,
    /// Gets what is best on an AMD EPYC.
    Other,
}

impl Processor {
    #[inline]
    pub fn here() -> Self {
        // A hypervisor traps the instruction, so it runs once.
        static HERE: LazyLock<Processor> =
            LazyLock::new(|| signature().map_or(Processor::Other, Processor::with_signature));
        *HERE
    }

    /// From bit 4 up: the model's low digit, the family, the type, the model's high digit, and more
    /// of the family.
    fn with_signature(signature: u32) -> Self {
        match signature & 0x0fff_0ff0 {
            0x0005_0650 => Self::SkylakeXeon,
            0x0006_06a0 => Self::IceLakeXeon,
            _ => Self::Other,
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn signature() -> Option<u32> {
    #[allow(unused_unsafe)] // Older compilers need it.
    // SAFETY: every x86-64 CPU has this leaf.
    Some(unsafe { std::arch::x86_64::__cpuid(1) }.eax)
}

#[cfg(not(target_arch = "x86_64"))]
fn signature() -> Option<u32> {
    None
}

#[cfg(test)]
mod tests {
    use super::Processor;

    #[test]
    fn a_processor_is_known_by_its_family_and_model_whatever_its_stepping() {
        assert_eq!(Processor::with_signature(0x0005_0654), Processor::SkylakeXeon);
        assert_eq!(Processor::with_signature(0x0005_0657), Processor::SkylakeXeon);
        assert_eq!(Processor::with_signature(0x0006_06a6), Processor::IceLakeXeon);
        assert_eq!(Processor::with_signature(0x00a1_0f11), Processor::Other);
    }
}
