//! Reads MiniDebugInfo: a small ELF file, compressed with xz, in the `.gnu_debugdata` section of a stripped binary.
//!
//! Fedora and its relatives put one in every binary. It holds the function symbols that `.dynsym` lacks.

use std::io::Read;

use lzma_rust2::XzReader;

use super::elf::Elf;

/// The most that the section may inflate to, and the most memory that its header may ask for.
const MAX_BYTES: u32 = 256 << 20;

/// `None` if the binary has no such section. An error is a sentence without its full stop.
pub fn read(binary: &Elf) -> Result<Option<Elf>, String> {
    let packed = binary.section(".gnu_debugdata")?;
    if packed.is_empty() {
        return Ok(None);
    }
    let parsed = inflate(&packed, MAX_BYTES)
        .and_then(|bytes| Elf::parse(&binary.path, bytes.into()).map_err(|problem| problem.to_string()));
    parsed.map(Some).map_err(|problem| format!("its MiniDebugInfo (.gnu_debugdata) {problem}"))
}

fn inflate(packed: &[u8], most_bytes: u32) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let mut reader = XzReader::new_mem_limit(packed, false, MAX_BYTES >> 10).take(u64::from(most_bytes) + 1);
    match reader.read_to_end(&mut bytes) {
        Ok(length) if length > most_bytes as usize => Err(format!("would inflate to over {} MiB", most_bytes >> 20)),
        Ok(_) => Ok(bytes),
        Err(error) => Err(format!("cannot be inflated: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two MiB of zeros, from `xz`.
    const ZEROS: &str = "\
        fd377a585a000004e6d6b446020021010c0000008f98419cffff11016c5d00006ffdffffa3b7ff473e481572396151b89228e6a38607f9\
        eee41e82d32fc53a3c014bb17ec98a8a4d2fa30dd97fa6e38c231153e05918c5758ae277f8b6947f0c6ac0de744964e2e95c53b204d8f7\
        440cab5f0d6d46e9e5c37688b79657acb64de1691d6ffb4b88106c42cb883f5c008fd04eaf262894711f3d8f24e1709ea7235fec28cb85\
        d195988a7e2a91f22775f719c006984d98fdd8afd5900fc42553f8f591363105a5b0ee6fc1704d470cd19111aaad601dbaceb127185c59\
        86e9665258bee976ac59e4e55b0508f9c7daadfcfb522b74cd1e5b2042f9dd533df82964093b80cb2a6cdfb53bf0c4bd2e5faa0f3e4b66\
        4290130eff1093f8717859f80bcdff9528460fa9fc7cdefb9a302e56c08f85f38381c065c42553f8f591363105a5b0ee6fc1704d470cd1\
        9111aaad601dbaceb127185c5986e9665258bee976ac59e4e55b0508f9c7daadfcfb522b74cd1e5b2042f9dd533df82964093b80cb2a6c\
        dfb53bf0c4bc4827e6588000ed0005001ca624f1000000b6535a668691fe1d000193038080800186cfef5fb1c467fb020000000004595a";

    #[test]
    fn inflating_stops_at_the_limit_and_at_damage() {
        let packed = hex::decode(ZEROS).unwrap();
        assert_eq!(inflate(&packed, 2 << 20).unwrap().len(), 2 << 20);
        assert_eq!(inflate(&packed, 1 << 20).unwrap_err(), "would inflate to over 1 MiB");
        assert!((0..40).all(|length| inflate(&packed[..length], 2 << 20).is_err()));
    }
}
