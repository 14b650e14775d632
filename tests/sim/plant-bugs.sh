#!/usr/bin/env bash
# Shows that the simulator can fail. It plants bugs in a copy of the engine, builds that once,
# turns each on in turn, and prints the first seed that catches it. It fails if one escapes.
#
# usage: tests/sim/plant-bugs.sh [SEEDS]
set -euo pipefail
cd "$(dirname "$0")/../.."
seeds=${1:-3000}
copy=target/planted
bugs=()

# The copy has a target directory of its own, so no other build can pick up a bug.
mkdir -p "$copy"
find "$copy" -mindepth 1 -maxdepth 1 ! -name target -exec rm -rf {} +
git ls-files -z --cached --others --exclude-standard | tar --null -T - -c | tar -x -C "$copy"
cd "$copy"
cat >>engine/src/lib.rs <<'RUST'
fn planted(bug: &str) -> bool {
    static BUG: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    BUG.get_or_init(|| std::env::var("STRANDLOG_BUG").unwrap_or_default()) == bug
}
RUST

# plant NAME FILE OLD NEW: puts NEW for OLD. In NEW, OLD stands for itself and BUG for the switch.
plant() {
  local file=engine/src/$2 text new
  text=$(<"$file")
  if [[ $text != *"$3"* || ${text#*"$3"} == *"$3"* ]]; then
    echo "cannot plant $1: $file must have this exactly once: $3" >&2
    exit 2
  fi
  new=${4//BUG/"crate::planted(\"$1\")"}
  printf '%s\n' "${text/"$3"/"${new//OLD/"$3"}"}" >"$file"
  bugs+=("$1")
}

plant append-answered-before-its-write append/mod.rs \
  'self.at_level(&topic, ticket);' 'OLD let ticket = if BUG { Ticket::default() } else { ticket };'
plant log-written-without-sync log/space.rs \
  'Mode::Commit' 'if BUG { Mode::Create } else { OLD }'
plant table-not-synced files.rs \
  'self.handle.file.sync().await' 'if BUG { Ok(()) } else { OLD }'
plant failed-sync-ignored files.rs \
  'synced.map_err(|error| self.files.failed("sync"' 'if BUG { return Ok(()); } OLD'
plant recovered-tail-not-synced recovery.rs \
  'handle.file.sync().await' 'if BUG { Ok(()) } else { OLD }'
plant segment-name-not-synced log/space.rs \
  'self.files.sync_directory().await?;' 'if !BUG { OLD }'
plant checkpoint-ahead-of-the-log checkpoint.rs \
  'self.log.durable(ticket)' 'self.log.durable(if BUG { Ticket::default() } else { ticket })'
plant short-write-taken-for-whole files.rs \
  'Ok(done) if done == len' 'OLD || BUG'
plant ack-confirmed-early group/consumer.rs \
  'self.parts.at_level(&topic, ticket)' 'if BUG { Ticket::default() } else { OLD }'
plant resend-stored-twice recovery.rs \
  'EntryKind::Batch if is_new' 'OLD && !BUG'
plant checksum-unchecked log/block.rs \
  'checksum(&block[4..]).to_le_bytes() == block[..4]' 'BUG || OLD'
plant damage-cut-off-as-torn log/scan.rs \
  'if mark <= self.end' 'OLD || BUG'
plant broker-time-goes-back recovery.rs \
  'self.time.set(self.time.get().max(stamp.time));' 'if !BUG { OLD }'
plant lost-cursor-resumes read/stream.rs \
  'if position.next > end' 'OLD && !BUG'
plant timers-forgotten-at-start group/driver.rs \
  'self.expect_timer(Timer::default());' 'if !BUG { OLD }'
plant gap-not-told read/stream.rs \
  'self.gaps.pop_front_if(|_| page.records.is_empty())' 'OLD.filter(|_| !BUG)'
plant store-append-answered-from-the-disk log/upload.rs \
  'Ticket(ticket.0 | IN_STORE)' 'if BUG { ticket } else { OLD }'
plant manifest-ahead-of-its-chunks tier/upload.rs \
  'sender.finish(tier).await?;' 'if !BUG { OLD }'
plant needed-tails-let-go tier/upload.rs \
  '|&&(_, end)| end > place' 'OLD && !BUG'
plant needed-chunks-taken-for-orphans tier/collect.rs \
  'id.claim < claim' '(OLD || BUG)'
plant owed-record-removed retention/release.rs \
  'group.owed_in(range.start..end, 1).is_empty()' 'BUG || OLD'
plant deletion-forgotten-at-start retention/store.rs \
  'Removal::Deleted(step) =>' 'Removal::Deleted(_) if BUG => Ok(()), OLD'
plant deleted-values-stay retention/thinning.rs \
  'release.freed_deletions > release.purged_deletions
            &&' 'OLD !BUG &&'
plant verdict-ahead-of-its-ack group/waits.rs \
  'self.parts.durable(group.at_topics_level(ticket)).await?;' 'if !BUG { OLD }'
plant skip-taken-for-an-ack group/endings.rs \
  'Some(span) if span.contains(&offset)' 'OLD && !BUG'
plant expected-version-unchecked append/apply.rs \
  '(current != expected)' '(OLD && !BUG)'
plant id-forgotten-at-start recovery.rs \
  'self.remember_id(&stamp, key, id);' 'if !BUG { OLD }'
plant snapshot-forgotten-at-start recovery.rs \
  'self.replay_snapshot(&record).await.map_err(at)?;' 'if !BUG { OLD }'
plant stale-directory-used tier/takeover.rs \
  '!tenure.has(head.nonce())' '(OLD && !(BUG && !plain.list().await?.is_empty()))'
plant own-claim-not-noted tier/takeover.rs \
  'tenure.write(plain).await?;' 'if !BUG { OLD }'
plant handover-without-upload tier/succession.rs \
  'self.upload_durable(tier)' 'async { if BUG { Ok(()) } else { OLD.await } }'

CARGO_TARGET_DIR=target cargo build --quiet --profile sim -p strandlog-sim
simulator=target/sim/strandlog-sim
status=0
for bug in "${bugs[@]}"; do
  report=$(STRANDLOG_BUG=$bug RUST_BACKTRACE=0 "$simulator" "0..$seeds" 2>&1 >/dev/null) || true
  seed=$(sed -n 's/^seed \([0-9]*\) fails.*/\1/p' <<<"$report")
  if [ -z "$seed" ]; then
    echo "$bug: ESCAPES $seeds seeds"
    status=1
  elif ! STRANDLOG_BUG='' "$simulator" "$seed" &>/dev/null; then
    echo "$bug: seed $seed FAILS WITHOUT IT too"
    status=1
  else
    echo "$bug: seed $seed: $(sed -n '/panicked at/{n;p;q}' <<<"$report" | cut -c 1-120)"
  fi
done
exit "$status"
