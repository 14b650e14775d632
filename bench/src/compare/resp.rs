//! As much of Valkey's protocol as streams need, pipelined and without an allocation a record.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, bail, ensure};

use super::peer::PATIENCE;

/// A connection that speaks RESP2.
pub struct Connection {
    input: BufReader<TcpStream>,
    output: Vec<u8>,
    line: Vec<u8>,
}

impl Connection {
    /// Connects to `address`.
    pub fn open(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let input = BufReader::with_capacity(256 << 10, socket);
        Ok(Self { input, output: Vec::new(), line: Vec::new() })
    }

    /// Queues a command.
    pub fn command(&mut self, words: &[&[u8]]) -> Result<()> {
        self.begin(words.len())?;
        words.iter().try_for_each(|word| self.word(word))
    }

    /// Queues the start of a command of `words` words.
    pub fn begin(&mut self, words: usize) -> Result<()> {
        Ok(write!(self.output, "*{words}\r\n")?)
    }

    /// Queues one word of a command.
    pub fn word(&mut self, word: &[u8]) -> Result<()> {
        put_word(&mut self.output, word)
    }

    /// Reads a string, and queues it as a word of a command.
    pub fn echo_string(&mut self) -> Result<()> {
        self.string()?;
        put_word(&mut self.output, &self.line)
    }

    /// Sends what is queued.
    pub fn flush(&mut self) -> Result<()> {
        self.input.get_mut().write_all(&self.output)?;
        self.output.clear();
        Ok(())
    }

    /// Reads `OK`.
    pub fn ok(&mut self) -> Result<()> {
        self.header(b'+').map(drop)
    }

    /// Reads a whole number.
    pub fn integer(&mut self) -> Result<u64> {
        self.number(b':')
    }

    /// Reads the start of an array, and gives its length.
    pub fn array(&mut self) -> Result<u64> {
        self.number(b'*')
    }

    /// Reads a string.
    pub fn string(&mut self) -> Result<&[u8]> {
        let length = usize::try_from(self.number(b'$')?)?;
        self.line.resize(length + 2, 0);
        self.input.read_exact(&mut self.line)?;
        self.line.truncate(length);
        Ok(&self.line)
    }

    fn number(&mut self, kind: u8) -> Result<u64> {
        let text = str::from_utf8(self.header(kind)?)?;
        text.parse().with_context(|| format!("Valkey answered {text} where a count was due"))
    }

    fn header(&mut self, kind: u8) -> Result<&[u8]> {
        self.line.clear();
        ensure!(self.input.read_until(b'\n', &mut self.line)? > 0, "Valkey hung up");
        match self.line.trim_ascii_end().split_first() {
            Some((&first, rest)) if first == kind => Ok(rest),
            _ => bail!("Valkey answered {}", self.line.trim_ascii_end().escape_ascii()),
        }
    }
}

fn put_word(output: &mut Vec<u8>, word: &[u8]) -> Result<()> {
    write!(output, "${}\r\n", word.len())?;
    output.extend_from_slice(word);
    output.extend_from_slice(b"\r\n");
    Ok(())
}
