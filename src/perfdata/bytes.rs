//! The numbers and strings that the format is made of, in this machine's byte order.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// perf pads its strings to this.
const STRING_ALIGNMENT: usize = 64;

/// Reads from the front. Each method gives `None` where the bytes run out.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline(always)]
    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_ne_bytes)
    }

    #[inline(always)]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    #[inline(always)]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    /// The text before the first NUL of the next `length` bytes.
    pub fn text(&mut self, length: usize) -> Option<String> {
        Some(String::from_utf8_lossy(self.take(length)?.split(|&byte| byte == 0).next()?).into_owned())
    }

    /// Returns the bytes up to the next NUL as a path, cut at `PATH_MAX`. They need not be UTF-8.
    pub fn path(&self) -> PathBuf {
        let longest = &self.0[..self.0.len().min(libc::PATH_MAX as usize)];
        OsStr::from_bytes(longest.split(|&byte| byte == 0).next().unwrap_or_default()).into()
    }

    /// Text with its length before it.
    pub fn string(&mut self) -> Option<String> {
        let length = self.u32()?;
        self.text(length as usize)
    }

    /// Reads a count and then that many items. `item` must consume some bytes, so that a false count runs out of input.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.u32()?).map(|_| item(self)).collect()
    }

    pub fn rest_as_u64s(mut self) -> impl Iterator<Item = u64> + use<'a> {
        std::iter::from_fn(move || self.u64())
    }
}

pub trait Put {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self;

    fn u16(&mut self, value: u16) -> &mut Self {
        self.bytes(&value.to_ne_bytes())
    }

    fn u32(&mut self, value: u32) -> &mut Self {
        self.bytes(&value.to_ne_bytes())
    }

    fn u64(&mut self, value: u64) -> &mut Self {
        self.bytes(&value.to_ne_bytes())
    }

    /// Exactly `length` bytes, of which the last is NUL.
    fn text(&mut self, text: &str, length: usize) -> &mut Self {
        let kept = &text.as_bytes()[..text.len().min(length - 1)];
        self.bytes(kept).bytes(&vec![0; length - kept.len()])
    }

    fn string(&mut self, text: &str) -> &mut Self {
        let length = (text.len() + 1).next_multiple_of(STRING_ALIGNMENT);
        self.u32(length as u32).text(text, length)
    }

    fn list<T>(&mut self, items: &[T], mut put: impl FnMut(&mut Self, &T)) -> &mut Self {
        self.u32(items.len() as u32);
        items.iter().for_each(|item| put(self, item));
        self
    }
}

impl Put for Vec<u8> {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }
}

pub fn built(build: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) -> Vec<u8> {
    let mut bytes = Vec::new();
    build(&mut bytes);
    bytes
}
