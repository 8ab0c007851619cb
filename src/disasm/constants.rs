//! Takes the large constants out of machine code that is to be stored.
//!
//! A JIT compiler writes the values of constant fields into the code, and such a value can be a key. The analysis of
//! loops needs only sizes and strides, which are small, and masks, which hold no secret. Every other constant is replaced
//! by a made-up number. Equal constants get equal numbers, so that two uses of one object still look alike.

use foldhash::HashMap;
use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};

use super::Arch;

/// A constant of at most this many bits is kept.
const KEPT_BITS: u32 = 24;

fn is_harmless(value: i64) -> bool {
    let size = value.unsigned_abs();
    size >> KEPT_BITS == 0 || size.is_power_of_two() || (size + 1).is_power_of_two()
}

pub fn without_large_constants(arch: Arch, code: &[u8]) -> Vec<u8> {
    let (mut copy, mut numbers) = (code.to_vec(), HashMap::default());
    let mut stand_in = |value: i64| {
        let next = 0x4001 + numbers.len() as u16 % 0x3000;
        *numbers.entry(value).or_insert(next)
    };
    match arch {
        Arch::X86_64 => x86_constants(code, &mut |at, length, value| {
            if !is_harmless(value) {
                copy[at..at + length].copy_from_slice(&(u64::from(stand_in(value)) << 16).to_le_bytes()[..length]);
            }
        }),
        // A constant is put together from pieces of 16 bits, by MOVZ, MOVN and MOVK. The lowest piece is always kept.
        Arch::Arm64 => {
            for bytes in copy.as_chunks_mut().0 {
                let word = u32::from_le_bytes(*bytes);
                let value = i64::from(word >> 5 & 0xffff) << (16 * (word >> 21 & 3));
                if word >> 23 & 0x3f == 0b10_0101 && !is_harmless(value) {
                    *bytes = (word & !(0xffff << 5) | u32::from(stand_in(value)) << 5).to_le_bytes();
                }
            }
        }
    }
    copy
}

/// Visits the position, the length and the value of each constant that has four bytes or more.
fn x86_constants(code: &[u8], visit: &mut dyn FnMut(usize, usize, i64)) {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    while decoder.can_decode() {
        let (start, decoded) = (decoder.position(), decoder.decode());
        let offsets = decoder.get_constant_offsets(&decoded);
        let value = decoded.op_kinds().find_map(|kind| match kind {
            OpKind::Immediate32 | OpKind::Immediate32to64 => Some(decoded.immediate32().cast_signed().into()),
            OpKind::Immediate64 => Some(decoded.immediate64().cast_signed()),
            _ => None,
        });
        if let Some(value) = value {
            visit(start + offsets.immediate_offset(), offsets.immediate_size(), value);
        }
        // Compilers also add a constant by pretending to compute an address.
        if decoded.mnemonic() == Mnemonic::Lea
            && offsets.displacement_size() == 4
            && !decoded.is_ip_rel_memory_operand()
        {
            visit(start + offsets.displacement_offset(), 4, decoded.memory_displacement32().cast_signed().into());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn x86(code: &str) -> String {
        hex::encode(without_large_constants(Arch::X86_64, &hex::decode(code.replace(' ', "")).unwrap()))
    }

    #[test]
    fn keys_are_replaced_and_strides_masks_and_jumps_are_kept() {
        // mov rax, KEY;  xor eax, PART;  lea eax, [rsi + PART]
        assert_eq!(
            x86("48b8 4142434445464748  35 41424344  8d86 41424344"),
            "48b8000001400000000035000002408d8600000240"
        );
        // add eax, 40000;  and eax, 0x3ffffff;  sub rax, -70000;  call far away
        let kept = "05409c000025ffffff03482d90eefeffe841424344";
        assert_eq!(x86(kept), kept);
        // movz x0, #0x4241;  movk x0, #0x4443, lsl 16
        let [before, after] =
            [0x4443, 0x4001].map(|high: u32| [0xd288_4820, 0xf2a0_0000 | high << 5].map(u32::to_le_bytes));
        assert_eq!(without_large_constants(Arch::Arm64, before.as_flattened()), after.as_flattened());
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn the_instructions_keep_their_places(code in proptest::collection::vec(any::<u8>(), 0..200)) {
            let places = |code: &[u8]| Vec::from_iter(Arch::X86_64.decode(0, code, usize::MAX).iter().map(|it| it.address));
            prop_assert_eq!(places(&without_large_constants(Arch::X86_64, &code)), places(&code));
        }
    }
}
