//! A line for each sample, as `perf mem report -D` prints it.

use super::{put_decimal, put_hexadecimal};
use crate::render::cells::Cells;
use crate::render::text::printable;
use crate::report::mem::{RawSample, page_size_name};

pub struct RawStyle<'a> {
    /// `None` for the plain layout, which has spaces between its columns.
    pub cells: Option<Cells<'a>>,
    pub physical: bool,
    pub page_size: bool,
}

impl RawStyle<'_> {
    pub fn header(&self) -> String {
        let physical = if self.physical { "PHYS ADDR, " } else { "" };
        let page_size = if self.page_size { "DATA PAGE SIZE, " } else { "" };
        format!("# PID, TID, IP, ADDR, {physical}{page_size}LOCAL WEIGHT, DSRC, SYMBOL\n")
    }

    pub fn put(&self, line: &mut Vec<u8>, sample: &RawSample) {
        let separator = self.cells.map_or(" ", |cells| cells.separator);
        let mut field = |put: &dyn Fn(&mut Vec<u8>)| {
            put(line);
            line.extend_from_slice(separator.as_bytes());
        };
        field(&|line| put_decimal(line, sample.pid as i32));
        field(&|line| put_decimal(line, sample.tid as i32));
        field(&|line| put_hexadecimal(line, sample.ip, 1));
        field(&|line| put_hexadecimal(line, sample.address, 1));
        if self.physical {
            field(&|line| put_hexadecimal(line, sample.physical, 16));
        }
        if self.page_size {
            field(&|line| line.extend_from_slice(page_size_name(sample.page_size).as_bytes()));
        }
        field(&|line| put_decimal(line, sample.weight));
        field(&|line| put_hexadecimal(line, sample.source, 1));
        for (name, end) in [(sample.binary, b':'), (sample.symbol, b'\n')] {
            let name = name.unwrap_or("???");
            if let Some(cells) = self.cells {
                line.extend_from_slice(cells.unquoted(name).as_bytes());
            } else if name.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~')) {
                line.extend_from_slice(name.as_bytes());
            } else {
                line.extend_from_slice(printable(name).as_bytes());
            }
            line.push(end);
        }
    }
}
