//! The floor: the least that a durable append over a socket can take.
//!
//! Its server reads a request from a loopback socket, makes one durable 4 KiB direct write
//! over written space, and replies. Without the write, it gives the loopback round trip.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use strandlog_loadgen::machine::{Device, Process};

use super::peer::{Job, PATIENCE};
use super::run::Waiting;
use super::sample::Sample;

const FILE_BYTES: u64 = 64 << 20;
const REPLY: [u8; 8] = *b"durable\n";

type DurableWrite = fn(&mut Device, &[u8]) -> io::Result<()>;

/// The flags of the floor's server.
#[derive(clap::Args)]
pub struct Args {
    /// The file to make and write over; without one, nothing is written
    file: Option<PathBuf>,
    /// The bytes of each request
    #[arg(long)]
    request_bytes: usize,
    /// How long to poll for a request before parking
    #[arg(long)]
    spin_micros: Option<u64>,
}

/// Runs `job`'s lone requests on a fresh server, which writes them if it is to be `durable`.
pub fn measure(durable: bool, waiting: Waiting, spin_micros: u64, job: &Job<'_>) -> Result<Sample> {
    let mut records = job.records();
    let (key, value) = records.draw();
    let request = [key.as_bytes(), value].concat();

    let mut command = Command::new(std::env::current_exe()?);
    command.arg("floor").args(durable.then(|| job.dir.join("floor")));
    command.arg(format!("--request-bytes={}", request.len()));
    command.args((waiting != Waiting::Parked).then(|| format!("--spin-micros={spin_micros}")));
    let (server, address) = job.cores.on_server(|| Process::start_listening(&mut command))?;
    let mut socket = TcpStream::connect(address)?;
    let spin = (waiting == Waiting::BothSpinning).then(|| Duration::from_micros(spin_micros));
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_nonblocking(spin.is_some())?;
    Sample::of_lone(&server, job, || {
        socket.write_all(&request)?;
        ensure!(receive(&mut socket, &mut [0; REPLY.len()], spin)?, "the server hung up");
        Ok(())
    })
}

/// Serves one connection, until it closes.
pub fn serve(args: &Args) -> Result<()> {
    let spin = args.spin_micros.map(Duration::from_micros);
    let mut disk = None;
    if let Some(file) = &args.file {
        let mut device = Device::create(file, FILE_BYTES)
            .with_context(|| format!("cannot write {} with direct I/O", file.display()))?;
        let write = if spin.is_some() { quicker_write(&mut device)? } else { Device::write_parked };
        disk = Some((device, write));
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("floor ready on {}", listener.local_addr()?);

    let (mut socket, _) = listener.accept()?;
    socket.set_nodelay(true)?;
    socket.set_nonblocking(spin.is_some())?;
    let mut request = vec![0; args.request_bytes];
    while receive(&mut socket, &mut request, spin)? {
        if let Some((device, write)) = &mut disk {
            write(device, &request)?;
        }
        socket.write_all(&REPLY)?;
    }
    Ok(())
}

/// Polling for a write is not always the quicker way: where a kernel thread makes it
/// durable, the poll competes with that thread. A floor has to take the better of the two.
fn quicker_write(device: &mut Device) -> io::Result<DurableWrite> {
    const TRIALS: usize = 301;
    let ways: [DurableWrite; 2] = [Device::write_parked, Device::write_spinning];
    let mut times = [const { Vec::new() }; 2];
    for _ in 0..TRIALS {
        for (write, times) in ways.iter().zip(&mut times) {
            let start = Instant::now();
            write(device, &[])?;
            times.push(start.elapsed());
        }
    }
    let [parked, spinning] = times.map(|mut times| *times.select_nth_unstable(TRIALS / 2).1);
    Ok(ways[usize::from(spinning < parked)])
}

/// Fills `buffer`, unless the other end closes first.
fn receive(socket: &mut TcpStream, buffer: &mut [u8], spin: Option<Duration>) -> io::Result<bool> {
    let mut filled = 0;
    while filled < buffer.len() {
        match read(socket, &mut buffer[filled..], spin)? {
            0 => return Ok(false),
            bytes => filled += bytes,
        }
    }
    Ok(true)
}

fn read(socket: &mut TcpStream, buffer: &mut [u8], spin: Option<Duration>) -> io::Result<usize> {
    let Some(spin) = spin else { return socket.read(buffer) };
    let start = Instant::now();
    while start.elapsed() < spin {
        match socket.read(buffer) {
            // The kernel may finish a write in a thread on this core.
            Err(error) if error.kind() == ErrorKind::WouldBlock => std::thread::yield_now(),
            outcome => return outcome,
        }
    }
    socket.set_nonblocking(false)?;
    let outcome = socket.read(buffer);
    socket.set_nonblocking(true)?;
    outcome
}
