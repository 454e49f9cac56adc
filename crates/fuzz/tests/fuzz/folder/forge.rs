//! Making each kind of file from an input. A *forged* file has its checksums made right, so that the parsers behind them
//! are reached.

use crc32fast::Hasher;

/// How each kind of file starts.
pub const SEGMENT: &[u8] = b"OGIV";
pub const INDEX: &[u8] = b"OGIX";
pub const THINNED: &[u8] = b"OGTH";
pub const CHECKPOINT: &[u8] = b"OGCP";

const PAGE_DATA_BYTES: usize = 4092;
const THINNED_HEADER_BYTES: usize = 56;
const RUN_BYTES: usize = 12;
const MAX_RUNS: u64 = 20;
const FRAME_HEADER_BYTES: usize = 56;
const RECORD_HEADER_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Checksums {
    AsGiven,
    Forged,
}

/// The little-endian number at a place, with zeros for what is missing.
fn number(bytes: &[u8], at: usize, size: usize) -> u64 {
    bytes.iter().skip(at).take(size).rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn crc(seed: u64, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = Hasher::new_with_initial(seed as u32);
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

/// Returns the records' heads and keys, which their frame's checksum covers.
fn forge_records(mut records: &mut [u8], mut position: u64) -> Vec<u8> {
    let mut labels = Vec::new();
    while let length @ RECORD_HEADER_BYTES.. = number(records, 0, 4) as usize
        && let Some(record) = records.split_off_mut(..length)
    {
        let checksum = crc(position, &record[8..]);
        record[4..8].copy_from_slice(&checksum);
        let keys = number(record, 10, 2) as usize;
        labels.extend(record.iter().take(RECORD_HEADER_BYTES + 4 * keys));
        position = position.wrapping_add(length as u64);
    }
    labels
}

/// The position that a segment's first frame names.
pub fn segment_base(segment: &[u8]) -> u64 {
    number(segment, 40, 8)
}

/// A forged segment follows on the frame before it as the `sound` one does.
pub fn segment(input: &[u8], sound: &[u8], checksums: Checksums) -> Vec<u8> {
    let mut file = input.to_vec();
    if checksums == Checksums::AsGiven {
        return file;
    }
    let mut previous = number(sound, 16, 4) as u32;
    let mut position = segment_base(sound);
    let mut rest = &mut file[..];
    while let length @ FRAME_HEADER_BYTES.. = number(rest, 8, 4) as usize
        && let Some(frame) = rest.split_off_mut(..length)
    {
        let (header, records) = frame.split_at_mut(FRAME_HEADER_BYTES);
        header[12..20].copy_from_slice(&(u64::from(previous) << 32).to_le_bytes());
        header[40..48].copy_from_slice(&position.to_le_bytes());
        let labels = forge_records(records, position + FRAME_HEADER_BYTES as u64);
        previous = crc32fast::hash(&[header, &labels[..]].concat());
        header[12..16].copy_from_slice(&previous.to_le_bytes());
        position += length as u64;
    }
    file
}

/// Puts a first page's checksum before its data, and leaves out the zeros that fill it.
fn pack_page(file: &[u8], used: usize) -> Vec<u8> {
    [&file[PAGE_DATA_BYTES..PAGE_DATA_BYTES + 4], &file[..used], &file[PAGE_DATA_BYTES + 4..]].concat()
}

fn unpack_page(packed: &[u8], checksums: Checksums) -> Vec<u8> {
    let mut page = packed.get(4..).unwrap_or(&[]).to_vec();
    page.resize(PAGE_DATA_BYTES, 0);
    let checksum = match checksums {
        Checksums::Forged => crc(number(&page, 8, 8), &page),
        Checksums::AsGiven => (number(packed, 0, 4) as u32).to_le_bytes(),
    };
    page.extend(checksum);
    page
}

/// The input that stands for an index file.
pub fn pack_index(file: &[u8]) -> Vec<u8> {
    let last_used = file[..PAGE_DATA_BYTES].iter().rposition(|byte| *byte != 0).unwrap();
    pack_page(file, last_used + 1)
}

pub fn index(input: &[u8], _: &[u8], checksums: Checksums) -> Vec<u8> {
    unpack_page(input, checksums)
}

/// Where a thinned segment's list of runs ends.
fn runs_end(head: &[u8]) -> usize {
    THINNED_HEADER_BYTES + RUN_BYTES * number(head, 48, 4).min(MAX_RUNS) as usize
}

/// The input that stands for a thinned segment.
pub fn pack_thinned(file: &[u8]) -> Vec<u8> {
    pack_page(file, runs_end(file))
}

pub fn thinned(input: &[u8], _: &[u8], checksums: Checksums) -> Vec<u8> {
    let head_bytes = 4 + runs_end(input.get(4..).unwrap_or(&[]));
    let (head, records) = input.split_at(input.len().min(head_bytes));
    let page = unpack_page(head, checksums);
    let mut records = records.to_vec();
    if checksums == Checksums::Forged {
        for run in page[THINNED_HEADER_BYTES..runs_end(&page)].chunks(RUN_BYTES) {
            let [from_base, size, in_file] = [0, 4, 8].map(|field| number(run, field, 4));
            if let Some(run) = records.get_mut(in_file as usize..(in_file + size) as usize) {
                forge_records(run, number(&page, 16, 8).wrapping_add(from_base));
            }
        }
    }
    [page, records].concat()
}

pub fn checkpoint(input: &[u8], _: &[u8], checksums: Checksums) -> Vec<u8> {
    if checksums == Checksums::AsGiven {
        return input.into();
    }
    let body = &input[..input.len().saturating_sub(4)];
    [body, &crc(0, body)].concat()
}
