//! Consumers that behave as real ones do, and now and then die, against what each may rely on.

use std::collections::HashSet;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::ResponseError::*;

use super::*;

const SMALL: Limits = Limits {
    group_members: 5,
    tenant: Usage { groups: 2, members: 7, bytes: 16_000 },
    server: Usage { groups: 3, members: 10, bytes: 24_000 },
};
const SESSION: Duration = Duration::from_secs(6);
const PACE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Doing {
    Joining,
    Syncing,
    Consuming,
    Waiting(Ticket),
}

#[derive(Debug)]
struct Consumer {
    name: Name,
    profile: Profile,
    id: String,
    generation: i32,
    /// The members that it has to assign to, as the leader.
    led: Vec<String>,
    doing: Doing,
    last_refusal: Option<ResponseError>,
}

struct World {
    random: Rng,
    now: Instant,
    coordinator: Coordinator,
    consumers: Vec<Consumer>,
    counter: u64,
    unanswered: HashSet<Ticket>,
    reached: HashSet<String>,
}

fn topics(names: &[&str]) -> Topics {
    names.iter().copied().collect()
}

impl World {
    fn new(seed: u64, limits: Limits) -> Self {
        let (consumers, counter, unanswered, reached) = Default::default();
        let (random, coordinator) = (Rng::with_seed(seed), Coordinator::new(limits));
        Self { random, now: Instant::now(), coordinator, consumers, counter, unanswered, reached }
    }

    /// Starts a consumer. A `plain` one is at odds with no other.
    fn start(&mut self, plain: bool) {
        let random = &mut self.random;
        let odd = |random: &mut Rng| !plain && random.u8(..5) == 0;
        let names =
            if odd(random) { &["sticky"][..] } else { &["range", "sticky"][..random.usize(1..=2)] };
        let metadata = Bytes::from(vec![0; if odd(random) { 5000 } else { 10 }]);
        let protocol =
            |name: &&str| Protocol { name: name.to_string(), metadata: metadata.clone() };
        let profile = Profile {
            instance: odd(random).then(|| format!("instance {}", random.u8(..2))),
            client_id: "test".into(),
            host: "/127.0.0.1".into(),
            reach: if odd(random) { topics(&["a"]) } else { Topics::All },
            subscription: topics(if odd(random) { &["a", "b"] } else { &["a"] }),
            protocol_type: "consumer".into(),
            protocols: names.iter().map(protocol).collect(),
            session_timeout: SESSION,
            rebalance_timeout: Duration::from_secs(random.u64(2..10)),
        };
        let group = ["g", "g", "g", "h", "i"][random.usize(..5)].to_owned();
        let name = Name { tenant: TenantId(random.u32(..4) / 3), group };
        let (id, led, doing) = (String::new(), Vec::new(), Doing::Joining);
        self.consumers.push(Consumer {
            name,
            profile,
            id,
            generation: -1,
            led,
            doing,
            last_refusal: None,
        });
    }

    /// Has a consumer make its next request.
    fn act(&mut self, index: usize) {
        self.counter += 1;
        let (it, ticket, now) = (&mut self.consumers[index], Ticket(self.counter), self.now);
        let (instance, reach) = (it.profile.instance.as_deref(), &it.profile.reach);
        let sender = Sender { member: &it.id, instance, generation: it.generation, reach };
        match it.doing {
            Doing::Waiting(_) => return,
            Doing::Joining => {
                let join = Join {
                    member: it.id.clone(),
                    fresh_id: format!("{}-{}", self.random.u8(..), self.counter),
                    takes_invitation: self.random.bool(),
                    can_skip_assignment: self.random.bool(),
                    profile: it.profile.clone(),
                };
                self.coordinator.join(&it.name, join, ticket, now);
            }
            Doing::Syncing => {
                let part = |(place, id): (usize, &String)| {
                    (id.clone(), format!("{} {place}", it.generation).into())
                };
                let assignments = it.led.iter().enumerate().map(part).collect();
                self.coordinator.sync(
                    &it.name,
                    sender,
                    Plan { assignments, ..Plan::default() },
                    ticket,
                    now,
                );
            }
            Doing::Consuming => {
                if let Err(error) = self.coordinator.heartbeat(&it.name, sender, now) {
                    self.reached.insert(format!("heartbeat {error:?}"));
                    it.refused(error);
                }
                return;
            }
        }
        it.doing = Doing::Waiting(ticket);
        self.unanswered.insert(ticket);
        self.deliver();
    }

    fn deliver(&mut self) {
        for (ticket, answer) in self.coordinator.take_answers() {
            assert!(self.unanswered.remove(&ticket), "{ticket:?} is answered twice");
            let waiter = self.consumers.iter_mut().find(|it| it.doing == Doing::Waiting(ticket));
            let Some(it) = waiter else { continue };
            match answer {
                Answer::Invited(id) => (it.id, it.doing) = (id, Doing::Joining),
                Answer::Joined(joined) => {
                    assert!(it.profile.metadata(&joined.protocol).is_some());
                    assert_eq!(joined.members.is_empty(), joined.leader != joined.member);
                    self.reached.extend(joined.skip_assignment.then(|| "skip".to_owned()));
                    it.led = joined.members.into_iter().map(|member| member.id).collect();
                    (it.id, it.generation, it.doing) =
                        (joined.member, joined.generation, Doing::Syncing);
                }
                Answer::Assigned { assignment, .. } => {
                    assert!(assignment.starts_with(format!("{} ", it.generation).as_bytes()));
                    it.doing = Doing::Consuming;
                }
                Answer::Refused(error) => {
                    self.reached.insert(format!("{error:?}"));
                    it.refused(error);
                }
            }
        }
        self.check();
    }

    fn pass(&mut self, span: Duration) {
        let end = self.now + span;
        while let Some(next) = self.coordinator.next_timer().filter(|&next| next <= end) {
            self.now = self.now.max(next);
            assert!(self.coordinator.tick(self.now));
            self.deliver();
        }
        self.now = end;
    }

    fn check(&mut self) {
        let Coordinator { limits, groups, timers, tenants, total, .. } = &self.coordinator;
        let add = |sum: Usage, it: Usage| sum.zip(it, |a, b| a + b);
        for (&tenant, &used) in tenants {
            let own = self.coordinator.groups_of(tenant).map(|it| it.1.usage());
            assert_eq!(used, own.fold(Usage::default(), add));
            assert!(used.fits(limits.tenant), "{used:?}");
        }
        assert_eq!(*total, tenants.values().copied().fold(Usage::default(), add));
        assert!(total.fits(limits.server) && timers.len() == groups.len());
        let members = groups.values().flat_map(|it| it.group.members.values());
        assert_eq!(members.filter_map(|it| it.waiting).collect::<HashSet<_>>(), self.unanswered);
        for Entry { group, .. } in groups.values() {
            assert!(group.members.len() <= limits.group_members);
            assert!(group.members.values().all(|it| group.is_within(&it.profile.reach)));
        }

        // Those who may commit are of one generation, and no two have the same part of it.
        let (mut generations, mut parts) = (BTreeMap::new(), BTreeSet::new());
        for it in self.consumers.iter().filter(|it| it.doing == Doing::Consuming) {
            let Some(group) = self.coordinator.group(&it.name) else { continue };
            let session = group.members.get(&it.id).map(|member| member.expires);
            let (instance, reach) = (it.profile.instance.as_deref(), &it.profile.reach);
            let sender = Sender { member: &it.id, instance, generation: it.generation, reach };
            // Asked at a time that leaves its session as it is.
            let then = session.map_or(self.now, |expires| expires - SESSION);
            if self.coordinator.fence(&it.name, sender, then).is_ok() {
                assert_eq!(*generations.entry(&it.name).or_insert(it.generation), it.generation);
                let part = &self.coordinator.groups[&it.name].group.members[&it.id].assignment;
                assert!(parts.insert((&it.name, part.clone())), "{it:?} shares {part:?}");
            }
        }
    }

    fn misbehave(&mut self, plain: bool) {
        let index = self.random.usize(..self.consumers.len().max(1));
        match self.random.u8(..100) {
            _ if self.consumers.len() < 3 => self.start(plain),
            0..6 if self.consumers.len() < 14 => self.start(plain),
            6..8 => _ = self.consumers.swap_remove(index),
            8..10 => {
                let Consumer { name, id, profile, .. } = self.consumers.swap_remove(index);
                _ = self.coordinator.leave(&name, &profile.reach, &[(&id, None)], self.now);
                self.deliver();
            }
            // It gives up on its request, and perhaps has something new to say.
            10..13 => {
                let it = &mut self.consumers[index];
                it.doing = Doing::Joining;
                it.profile.protocols[0].metadata = vec![self.random.u8(..2); 10].into();
            }
            13 if self.random.u8(..4) == 0 => {
                self.coordinator = Coordinator::new(self.coordinator.limits);
                self.unanswered.clear();
                let waiting =
                    self.consumers.iter_mut().filter(|it| matches!(it.doing, Doing::Waiting(_)));
                waiting.for_each(|it| it.doing = Doing::Joining);
            }
            14..30 => {
                let span = PACE * self.random.u32(..12);
                self.pass(span);
            }
            // A commit that has been on its way since an earlier generation.
            30..34 if self.consumers[index].generation > 1 => {
                let Consumer { name, id, profile, generation, .. } = &self.consumers[index];
                let (generation, reach) = (generation - 1, &profile.reach);
                let sender = Sender { member: id, instance: None, generation, reach };
                let error = self.coordinator.fence(name, sender, self.now).unwrap_err();
                self.reached.insert(format!("{error:?}"));
            }
            _ => self.act(index),
        }
    }

    fn behave(&mut self, span: Duration) {
        for _ in 0..span.div_duration_f32(PACE * 3) as u32 {
            (0..self.consumers.len()).for_each(|index| self.act(index));
            self.pass(PACE * 3);
        }
    }
}

impl Consumer {
    fn refused(&mut self, error: ResponseError) {
        if matches!(error, UnknownMemberId | FencedInstanceId) {
            (self.id, self.generation) = (String::new(), -1);
        }
        (self.doing, self.last_refusal) = (Doing::Joining, Some(error));
    }
}

#[test]
fn no_two_members_commit_for_one_part_and_nothing_outgrows_its_limit_or_is_left_behind() {
    let mut reached = HashSet::new();
    for seed in 0..60 {
        let mut world = World::new(seed, SMALL);
        (0..600).for_each(|_| world.misbehave(false));
        world.consumers.clear();
        world.pass(LINGER + 20 * SESSION);
        assert!(world.unanswered.is_empty() && world.coordinator.groups.is_empty(), "seed {seed}");
        assert!(world.coordinator.tenants.is_empty());
        reached.extend(world.reached);
    }
    let refusals = [
        FencedInstanceId,
        GroupAuthorizationFailed,
        GroupMaxSizeReached,
        IllegalGeneration,
        InconsistentGroupProtocol,
        RebalanceInProgress,
        UnknownMemberId,
    ];
    for wanted in refusals.iter().map(|it| format!("{it:?}")).chain(["skip".into()]) {
        assert!(reached.iter().any(|it| it.ends_with(&wanted)), "no seed reached {wanted}");
    }
}

#[test]
fn once_faults_end_each_group_settles_on_its_live_members_and_stays() {
    for seed in 0..25 {
        let mut world = World::new(seed, crate::groups::LIMITS);
        (0..300).for_each(|_| world.misbehave(true));
        world.behave(4 * SESSION);
        world.consumers.iter_mut().for_each(|it| it.last_refusal = None);
        world.behave(2 * SESSION);
        for it in &world.consumers {
            assert_eq!((it.doing, it.last_refusal), (Doing::Consuming, None), "seed {seed}");
        }
        let members = world.coordinator.groups.values().map(|it| it.group.members.len());
        assert_eq!(members.sum::<usize>(), world.consumers.len(), "seed {seed}");
    }
}
