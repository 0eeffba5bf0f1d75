//! Reads a script a line at a time, however its editor ended them, in bounded memory.

use std::io::{self, BufRead};

use anyhow::{Result, anyhow, bail, ensure};

use super::transfer::MAX_READ;

/// This leaves room for the longest result, in which each byte that was read is escaped as four.
const MAX_LINE: usize = 4 * MAX_READ + (1 << 20);

pub struct Lines<R> {
    input: R,
    number: u64,
    /// The last line ended in CR, so an LF that comes next belongs to it.
    after_return: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, number: 0, after_return: false }
    }

    /// The number, from 1, of the line that `read` last gave or failed on.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The next line without its ending, or `None` after the last.
    pub fn read(&mut self) -> Result<Option<String>> {
        self.number += 1;
        let Some(mut line) = self.read_bytes()? else { return Ok(None) };
        // Scripts joined by `cat` have a byte-order mark on later lines too.
        match line[..] {
            [0xef, 0xbb, 0xbf, ..] => _ = line.drain(..3),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => bail!("this is UTF-16; save it as UTF-8"),
            _ => {}
        }
        ensure!(!line.contains(&0), "this line has a NUL byte; a script is UTF-8 text");
        let text = String::from_utf8(line)
            .map_err(|_| anyhow!("this line is not UTF-8; write other bytes as \"\\xNN\""))?;
        Ok(Some(text))
    }

    fn read_bytes(&mut self) -> Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        loop {
            let buffer = match self.input.fill_buf() {
                Ok([]) => return Ok((!line.is_empty()).then_some(line)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                other => other?,
            };
            if std::mem::take(&mut self.after_return) && buffer[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let length = end.unwrap_or(buffer.len());
            ensure!(line.len() + length <= MAX_LINE, "this line is over {} MiB", MAX_LINE >> 20);
            line.extend_from_slice(&buffer[..length]);
            if let Some(end) = end {
                self.after_return = buffer[end] == b'\r';
                self.input.consume(end + 1);
                return Ok(Some(line));
            }
            self.input.consume(length);
        }
    }
}
