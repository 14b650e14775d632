//! `append-lean`: what it costs a topic with no extension that its server could have some.

use strandlog_client::ErrorKind;
use strandlog_model::{Error, Result};

use super::plain::Plain;
use super::{Run, hook};
use crate::report::{Bound, Verdict};

/// The same speed, but for what two runs of one build differ by.
const AS_FAST: Bound = Bound::AtLeast(0.95);

pub async fn run(run: &mut Run<'_>) -> Result<()> {
    let binary = run.options.lean.as_deref().expect("the options were checked");
    if !binary.is_file() {
        return Err(Error::bad_input(format!("--lean {} is not a file", binary.display())));
    }
    // A bare name would be looked for on the PATH.
    let server = run.server.twin_of(&std::path::Path::new(".").join(binary))?;
    let mut lean = Plain::on(server, run).await?;

    // A full build would be as fast as itself.
    let module = lean.client.add_extension("accept", hook::MODULE).await;
    let lacks_wasm = module.is_err_and(|error| error.kind() == ErrorKind::Unsupported);
    if !lacks_wasm || !lean.client.extensions().await?.is_empty() {
        let binary = binary.display();
        let message =
            format!("--lean {binary} has extensions; build it with --no-default-features");
        return Err(Error::bad_input(message));
    }
    run.held.push("the lean build had no extension, and took no module".into());

    let names = ["appends to this build", "appends to the lean build"];
    let sides = lean.race(run, &mut run.feed(run.keys), names).await?;
    let speeds = (sides[0].speed(), sides[1].speed());
    run.verdicts.push(Verdict::ratio("speed over the lean build's", speeds, "records/s", AS_FAST));
    run.sides.extend(sides);
    Ok(())
}
