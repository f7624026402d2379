//! Gzip inside base64, which is how bundles keep schemas and Helm keeps releases.

use std::io::{self, Read, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};

/// Helm's own limit for one file of a chart.
pub const FILE_LIMIT: u64 = 5 << 20;

/// It takes a limit, since a megabyte of gzip can hold a gigabyte.
pub fn unpack(text: &[u8], limit: u64) -> io::Result<Vec<u8>> {
    let zipped = BASE64_STANDARD.decode(text).map_err(|_| io::Error::other("it is not base64"))?;
    read_at_most(GzDecoder::new(&*zipped), limit)
}

pub fn pack(bytes: &[u8]) -> io::Result<String> {
    pack_with(bytes, Compression::best())
}

pub fn pack_quickly(bytes: &[u8]) -> io::Result<String> {
    pack_with(bytes, Compression::new(2))
}

fn pack_with(bytes: &[u8], compression: Compression) -> io::Result<String> {
    let mut encoder = GzEncoder::new(Vec::new(), compression);
    encoder.write_all(bytes)?;
    Ok(BASE64_STANDARD.encode(encoder.finish()?))
}

pub fn read_at_most(reader: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it unpacks to more than {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn what_is_packed_comes_back_up_to_the_limit(bytes: Vec<u8>, limit in 0..100_u64) {
            let unpacked = unpack(pack(&bytes).unwrap().as_bytes(), limit).ok();
            assert_eq!(unpacked.as_ref(), Some(&bytes).filter(|bytes| bytes.len() as u64 <= limit));
            assert!(unpack(&bytes, limit).is_err());
        }
    }
}
