//! Takes the lines that a program sends to `consume --manual`.

use std::io::{self, BufRead, Read};

use strandlog_model::{Error, Result};
use strandlog_text::input::answer::{Answer, parse};
use tokio::sync::mpsc;

const LINE_BYTES: u64 = 1 << 20;
const WAITING_ANSWERS: usize = 4096;

/// The answers on stdin, until it closes or holds something else.
pub fn answers() -> Result<mpsc::Receiver<Result<Answer>>> {
    let (sender, receiver) = mpsc::channel(WAITING_ANSWERS);
    let read = move || {
        let (mut stdin, mut line) = (io::stdin().lock(), Vec::new());
        for number in 1u64.. {
            line.clear();
            let answer = match (&mut stdin).take(LINE_BYTES).read_until(b'\n', &mut line) {
                Ok(0) => return,
                Ok(len) if len as u64 == LINE_BYTES => {
                    Err(Error::bad_input("it is over 1 MiB long"))
                }
                Ok(_) if line.trim_ascii().is_empty() => continue,
                Ok(_) => parse(&line, None),
                Err(error) => Err(Error::io("read it", &error)),
            };
            let answer = answer.map_err(|error| error.at(format_args!("stdin: line {number}")));
            if sender.blocking_send(answer).is_err() {
                return;
            }
        }
    };
    std::thread::Builder::new().spawn(read).map_err(|error| Error::io("start a thread", &error))?;
    Ok(receiver)
}
