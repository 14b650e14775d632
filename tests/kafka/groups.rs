//! Who is a member of a group, and who may be.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{FindCoordinatorRequest, ListGroupsRequest};

use crate::harness::wait_until;
use crate::member::{Member, outcome};
use crate::peer::text;
use crate::scene::Scene;

fn with_topics(flags: &[&str]) -> Scene {
    let scene = Scene::start(flags);
    ["a", "b"].iter().for_each(|name| _ = scene.run(&["topic", "create", name]).ok());
    scene
}

/// Has `second` join, and `first` join again once it hears of that.
#[track_caller]
fn rebalance(first: &mut Member, second: &mut Member) -> String {
    second.knock().unwrap();
    wait_until("it hears of the rebalance", || first.heartbeat() == Err(RebalanceInProgress));
    let (led, followed) = (first.join().unwrap(), second.enter().unwrap());
    assert_eq!((led.members.len(), followed.members.len()), (2, 0));
    assert_eq!((followed.leader, followed.generation_id), (first.id(), first.generation));
    followed.protocol_name.unwrap().to_string()
}

#[test]
fn a_group_lives_its_whole_life_in_every_version() {
    let scene = with_topics(&[]);
    let live = |version: i16| {
        let name = format!("g{version}");
        let find = match version {
            ..4 => FindCoordinatorRequest::default().with_key(text(&name)),
            _ => FindCoordinatorRequest::default().with_coordinator_keys(vec![text(&name)]),
        };
        let found = scene.peer().call(version.min(6), &find);
        let (host, port) =
            found.coordinators.first().map_or((&found.host, found.port), |it| (&it.host, it.port));
        assert_eq!(format!("{host}:{port}"), scene.kafka);

        let mut member = Member { version, ..Member::new(scene.peer(), &name, &["a"]) }.settled();
        assert_eq!([member.heartbeat(), member.commit("a", 0)], [Ok(()); 2]);
        assert_eq!([member.committed("a"), member.committed("b")], [Ok(0), Ok(-1)]);
        let group = member.describe().unwrap();
        assert_eq!([&*group.group_state, &*group.protocol_data], ["Stable", "range"]);
        let shown = &group.members[0];
        assert_eq!([&*shown.client_id, &*shown.client_host], ["test", "/127.0.0.1"]);
        assert_eq!(shown.member_metadata, member.terms.protocols[0].metadata);
        assert_eq!(shown.member_assignment, member.id().as_bytes());
        assert!(member.list().contains(&name));

        assert_eq!(member.delete_group(), Err(NonEmptyGroup));
        assert_eq!([member.leave(), member.leave()], [Ok(()), Err(UnknownMemberId)]);
        assert_eq!(&*member.describe().unwrap().group_state, "Empty");
        assert_eq!([member.delete_group(), member.delete_group()], [Ok(()), Err(GroupIdNotFound)]);
        assert_eq!(member.committed("a"), Ok(-1));
        let gone = member.describe().map(|it| it.group_state.to_string());
        assert_eq!(gone, if version < 6 { Ok("Dead".into()) } else { Err(GroupIdNotFound) });
    };
    std::thread::scope(|scope| (0..=9).for_each(|version| _ = scope.spawn(move || live(version))));
    assert_eq!(scene.run(&["--json", "group", "list"]).ok(), "");

    let transactional = FindCoordinatorRequest::default().with_key(text("t")).with_key_type(1);
    assert_eq!(
        outcome(scene.peer().call(2, &transactional).error_code),
        Err(TransactionalIdAuthorizationFailed)
    );
}

#[test]
fn only_the_present_generation_commits() {
    let mut scene = with_topics(&[]);
    let new =
        |scene: &Scene, protocols| Member::new(scene.peer(), "g", &[]).knowing(protocols, &["a"]);
    let mut first = new(&scene, &["range", "sticky"]).settled();
    assert_eq!(new(&scene, &["other"]).join().err(), Some(InconsistentGroupProtocol));
    assert_eq!(new(&scene, &[]).commit("a", 1), Err(UnknownMemberId));

    let (mut second, former) = (new(&scene, &["sticky"]), first.generation);
    assert_eq!(rebalance(&mut first, &mut second), "sticky");
    assert_eq!(first.commit("a", 2), Err(RebalanceInProgress));
    let ids = [first.id(), second.id()];
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(second.sync(&[]).unwrap(), ids[1].as_bytes()));
        assert_eq!(first.sync(&ids).unwrap(), ids[0].as_bytes());
    });
    let stable = |state| ListGroupsRequest::default().with_states_filter(vec![text(state)]);
    assert_eq!(
        ["stable", "Empty"].map(|it| scene.peer().call(5, &stable(it)).groups.len()),
        [1, 0]
    );
    first.generation = former;
    assert_eq!([first.commit("a", 3), first.heartbeat()], [Err(IllegalGeneration); 2]);

    // While the next generation gathers, its members hand in what they have done.
    first.leave().unwrap();
    assert_eq!([second.heartbeat(), second.commit("a", 0)], [Err(RebalanceInProgress), Ok(())]);

    scene.server.kill();
    scene.restart();
    let mut old = Member { peer: scene.peer(), ..first };
    assert_eq!(old.commit("a", 4), Err(UnknownMemberId));
    let mut fresh = new(&scene, &["range"]).settled();
    assert_eq!(old.generation, fresh.generation);
    assert_eq!(
        [old.commit("a", 5), old.heartbeat(), old.join().map(drop)],
        [Err(UnknownMemberId); 3]
    );
    assert_eq!(fresh.committed("a"), Ok(0));
}

#[test]
fn a_member_that_is_silent_or_late_is_put_out() {
    let scene = with_topics(&[]);
    let new = |name, session, rebalance| {
        let mut member = Member::new(scene.peer(), name, &["a"]);
        (member.terms.session_timeout_ms, member.terms.rebalance_timeout_ms) = (session, rebalance);
        member
    };
    for (name, session, rebalance) in [("silent", 100, 600_000), ("late", 600_000, 100)] {
        let mut first = new(name, session, rebalance);
        first.join().unwrap();
        let next = new(name, 600_000, rebalance).join().unwrap();
        assert_eq!((next.members.len(), next.leader), (1, next.member_id));
        assert_eq!(first.heartbeat(), Err(UnknownMemberId));
    }
}

#[test]
fn a_static_member_keeps_its_part_and_fences_its_former_self() {
    let scene = with_topics(&[]);
    let new = |version, topics| {
        let mut member = Member { version, ..Member::new(scene.peer(), "g", topics) };
        member.terms.group_instance_id = Some(text("host-1"));
        member
    };
    let mut former = new(9, &["a"]).settled();
    let (part, generation) = (former.id(), former.generation);
    for version in [7, 9] {
        let mut next = new(version, &["a"]);
        let joined = next.join().unwrap();
        assert_eq!(joined.generation_id, generation);
        assert_eq!([joined.skip_assignment, joined.leader == next.id()], [version == 9; 2]);
        assert_eq!(next.sync(&[]).unwrap(), part.as_bytes());
        assert_eq!([former.heartbeat(), former.commit("a", 1)], [Err(FencedInstanceId); 2]);
        former = next;
    }
    assert_eq!(new(9, &["a", "b"]).join().unwrap().generation_id, generation + 1);
}

#[test]
fn a_token_has_no_say_in_a_group_of_topics_that_it_may_not_read() {
    let scene = with_topics(&["--auth"]);
    scene.run(&["tenant", "create", "acme"]).ok();
    let holder = |args: &[&str], topics: &[&str]| {
        Member::new(scene.peer_with(&scene.token(args).1), "g", topics)
    };
    let narrow =
        |topics| holder(&["default", "--allow", "read:a/**", "--allow", "read:b/x"], topics);
    let is_shut_out = |mut member: Member| {
        let tried = [
            member.join().map(drop),
            member.describe().map(drop),
            member.delete_group(),
            member.delete_commit("a"),
        ];
        assert_eq!(tried, [Err(GroupAuthorizationFailed); 4]);
        assert_eq!(
            (member.commit("a", 9), member.list().len()),
            (Err(GroupAuthorizationFailed), 0)
        );
    };
    is_shut_out(holder(&["default", "--allow", "append:a/**"], &["a"]));
    assert_eq!(narrow(&["b"]).join().err(), Some(GroupAuthorizationFailed));

    let mut first = narrow(&["a"]).settled();
    assert_eq!(
        [first.commit("a", 0), first.commit("b", 0)],
        [Ok(()), Err(TopicAuthorizationFailed)]
    );
    assert_eq!(first.list(), ["g"]);
    let mut wide = holder(&["default"], &["a", "b"]).settled();
    assert_eq!(first.heartbeat(), Err(GroupAuthorizationFailed));
    (first.terms.member_id, first.generation) = (wide.id(), wide.generation);
    assert_eq!([first.commit("a", 9), first.leave()], [Err(GroupAuthorizationFailed); 2]);
    is_shut_out(narrow(&["a"]));

    let mut stranger = holder(&["acme"], &["a"]);
    assert_eq!((stranger.list().len(), stranger.committed("a")), (0, Ok(-1)));
    stranger.settled();
    assert_eq!([wide.commit("b", 0), wide.leave()], [Ok(()); 2]);
    is_shut_out(narrow(&["a"]));
    assert_eq!(
        [first.committed("a"), first.committed("b")],
        [Ok(0), Err(TopicAuthorizationFailed)]
    );
}

#[test]
fn joins_beyond_a_limit_are_refused() {
    let scene = with_topics(&[]);
    let refusal = |name: &str, change: &dyn Fn(&mut Member)| {
        let mut member = Member::new(scene.peer(), name, &["a"]);
        change(&mut member);
        member.join().err()
    };
    assert_eq!(
        ["", &"g".repeat(256)].map(|name| refusal(name, &|_| ())),
        [Some(InvalidGroupId); 2]
    );
    assert_eq!(refusal("g", &|it| it.terms.session_timeout_ms = 0), Some(InvalidSessionTimeout));
    assert_eq!(refusal("g", &|it| it.terms.protocols.clear()), Some(InconsistentGroupProtocol));
    let large = |it: &mut Member| it.terms.protocols[0].metadata = vec![0; (1 << 20) + 1].into();
    assert_eq!(refusal("g", &large), Some(MessageTooLarge));

    let Member { mut peer, terms, .. } = Member::new(scene.peer(), "g", &["a"]);
    let mut codes = std::iter::repeat_with(|| outcome(peer.call(9, &terms).error_code));
    assert!(codes.by_ref().take(1000).all(|it| it == Err(MemberIdRequired)));
    assert_eq!(codes.next(), Some(Err(GroupMaxSizeReached)));
    Member::new(scene.peer(), "h", &["a"]).settled();
}
