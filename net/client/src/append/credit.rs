//! One connection's append credit.

use strandlog_wire::encode;
use strandlog_wire::message::Want;

#[derive(Debug, Default)]
pub(super) struct Credit {
    /// What the connection may always keep.
    first: u64,
    window: u64,
    unspent: u64,
    /// The cost of the batches that are unanswered.
    spent: u64,
    /// A `Want` is open.
    asking: bool,
}

impl Credit {
    pub fn new(first: u32, window: u32) -> Self {
        let (first, window) = (first.into(), window.into());
        Self { first, window, unspent: first, spent: 0, asking: false }
    }

    /// Pays for a frame if it can. If not, it asks for more where that is of use.
    pub fn spend(&mut self, cost: u32, out: &mut Vec<u8>) -> bool {
        let need = u64::from(cost);
        if self.unspent >= need {
            self.unspent -= need;
            self.spent += need;
            return true;
        }
        if !self.asking && self.unspent + self.spent < self.window.max(need) {
            encode(out, 0, &Want { need: cost, spare: self.unspent as u32 });
            (self.unspent, self.asking) = (0, true);
        }
        false
    }

    pub fn is_asking(&self) -> bool {
        self.asking
    }

    pub fn granted(&mut self, credit: u32) {
        self.unspent += u64::from(credit);
        self.asking = false;
    }

    /// Notes the answer to a batch that had cost `cost`.
    pub fn answered(&mut self, cost: u32, returned: u32) {
        self.spent = self.spent.saturating_sub(cost.into());
        self.unspent += u64::from(returned);
    }

    /// Gives back all but the first credit.
    pub fn give_back(&mut self, out: &mut Vec<u8>) {
        if !self.asking && self.unspent > self.first {
            let spare = u32::try_from(self.unspent - self.first).unwrap_or(u32::MAX);
            encode(out, 0, &Want { need: 0, spare });
            self.unspent -= u64::from(spare);
        }
    }
}
