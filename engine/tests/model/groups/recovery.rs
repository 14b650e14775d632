//! What must be true of a group after its shard has started again.

use super::world::World;

impl World {
    /// After a clean stop, nothing has changed but that no delivery is out.
    pub fn restart(&mut self) {
        self.settle();
        self.rig.stop();
        self.forget_life();
        self.rig.start().unwrap();
        self.model.confirm_all();
        self.stored = self.model.log.len();
        self.inspect();
    }

    /// After a crash, each key stands where it did at some time since it was last confirmed.
    pub fn crash(&mut self) {
        // A letter that is sent again would move its key on before it has been looked at.
        self.rig.mailbox.stall(true);
        self.rig.kill();
        self.rig.mailbox.take().iter().for_each(|letter| self.model.posted(letter));
        self.forget_life();
        self.rig.crash();
        self.rig.thread.settle();

        let records = self.rig.records();
        assert!(records.len() >= self.stored, "confirmed records are lost");
        self.model.log.truncate(records.len());
        assert_eq!(records, self.model.log);
        self.stored = records.len();

        for key in self.model.keys.keys().cloned().collect::<Vec<_>>() {
            let (status, versions) = (self.why(&key), self.model.versions(&key));
            let history = &self.model.keys[&key];
            let possible = &history.standings[history.confirmed..];
            let found =
                possible.iter().rposition(|s| s.explains(&status, versions, self.rig.now()));
            let found = found.unwrap_or_else(|| panic!("{status:?} is none of {possible:?}"));
            let (standing, is_latest) = (possible[found].clone(), found + 1 == possible.len());
            self.model.set(&key, standing);
            if !is_latest {
                self.model.saw("rollbacks");
            }
        }
        self.model.confirm_all();
        let status = self.rig.thread.finish(self.rig.group().status()).unwrap();
        assert!(status.dropped <= self.model.dropped);
        assert!(status.dead_lettered <= self.model.dead_lettered);
        (self.model.dropped, self.model.dead_lettered) = (status.dropped, status.dead_lettered);
        self.rig.mailbox.stall(false);
        self.inspect();
    }

    fn forget_life(&mut self) {
        self.members.clear();
        self.promises.clear();
        self.model.out.clear();
        let [lately, before] = &mut self.delivered;
        before.append(lately);
    }
}
