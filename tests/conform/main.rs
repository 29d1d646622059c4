//! `conform`, against peers that run in step with it, so that no result depends on time.

mod inspect;
mod lockstep;
mod peer;

use dataflag::conform::{Outcome, Report, Rule};
use dataflag::core::link::{self, Attach, Config, Halves};
use dataflag::core::protocol::{Choice, Fixed, Line};
use dataflag::window::{Guarantees, Order, Ram, Window};
use dataflag::{ErrorKind, Layout, Protocol, Side};
use lockstep::{Link, Stepped};
use peer::{Bug, Peer};

const ORDERED: Guarantees = Guarantees::new(4, Order::Ordered);
const UNORDERED: Guarantees = Guarantees::new(64, Order::None);

fn ruled_out(report: &Report) -> Vec<Rule> {
    let checks = report.checks.iter().filter(|check| check.outcome == Outcome::RuledOut);
    checks.map(|check| check.rule).collect()
}

/// Every rule but the one that needs 65,536 messages.
fn quick_rules() -> Vec<Rule> {
    Rule::ALL.iter().copied().filter(|&rule| rule != Rule::CreditWrap).collect()
}

/// One step of an echo made of the library's own link.
fn library_echo<W, P>(inbox: W, outbox: W, config: Config) -> impl FnMut() + Send
where
    W: Window + Send,
    P: Choice,
{
    let mut attach = Attach::<W, P>::split(inbox, outbox, Side::B, config);
    let mut halves: Option<Halves<W, P>> = None;
    let (mut buf, mut owed) = (vec![0; 1 << 16], None);
    move || {
        let Some((tx, rx)) = &mut halves else {
            attach.again();
            if attach.try_connect_into(&mut halves).is_err() {
                attach.refuse().unwrap();
            }
            return;
        };
        let stepped = match owed {
            None => rx.try_recv(&mut buf).map(|len| owed = len),
            Some(len) => tx.try_send(&buf[..len]).map(|sent| owed = owed.filter(|_| !sent)),
        };
        if stepped.is_err() {
            (halves, owed) = (None, None);
        }
    }
}

fn test_library(layout: Layout, guarantees: Guarantees, rules: Vec<Rule>) -> Report {
    let link = Link::new(&layout);
    let config = Config::new().guarantees(guarantees);
    let echo = library_echo::<_, Protocol>(link.b, link.a, config);
    let report = link.test(guarantees, rules, echo).unwrap();
    assert_eq!(report.failures().count(), 0, "{guarantees}\n{report}");
    for inbox in [link.a, link.b] {
        assert_eq!(link::Header::read(&inbox).unwrap().layout, layout, "a header was left changed");
    }
    report
}

#[test]
fn the_library_passes_on_every_protocol_under_every_sound_guarantee() {
    for &protocol in Protocol::ALL {
        for order in Order::ALL {
            for atomic in [1, 4, 8, 64, 512] {
                let guarantees = Guarantees::new(atomic, order);
                if protocol.check(guarantees).is_ok() {
                    let rules = quick_rules().into_iter().filter(|&rule| rule != Rule::Lengths);
                    test_library(Layout::new(protocol, 3, 6001), guarantees, rules.collect());
                }
            }
        }
        let report = test_library(Layout::new(protocol, 2, 2100), ORDERED, vec![Rule::Lengths]);
        assert_eq!(report.checks[0].text, "every length from 0 to 2100");
    }
}

#[test]
fn a_geometry_rules_out_only_what_it_must() {
    for &protocol in Protocol::ALL {
        for (slots, size, bits) in [(1, 1, 32), (2, 3, 2), (6, 4, 3), (64, 57, 32)] {
            let layout = Layout::new(protocol, slots, size).with_epochs(bits, 1);
            test_library(layout, ORDERED, quick_rules());
        }
    }
    let roomy = test_library(Layout::new(Protocol::LINE, 2, 200), UNORDERED, Rule::ALL.to_vec());
    assert_eq!(ruled_out(&roomy), []);
    let tiny = test_library(Layout::new(Protocol::LINE, 1, 56), ORDERED, quick_rules());
    use Rule::{BatchedCredit, BlockOrder, LateBlocks, LaterLengths, MessageOrder, Wash};
    assert_eq!(
        ruled_out(&tiny),
        [Wash, LateBlocks, BlockOrder, MessageOrder, LaterLengths, BatchedCredit]
    );
}

type Small = Fixed<Line, 4, 256>;

#[test]
fn a_peer_with_a_fixed_header_passes_what_it_can() {
    let link = Link::new(&Small::LAYOUT);
    let echo = library_echo::<_, Small>(link.b, link.a, Config::new());
    let report = link.test(ORDERED, quick_rules(), echo).unwrap();
    assert_eq!(report.failures().count(), 0, "{report}");
    assert_eq!(ruled_out(&report), [Rule::Wash, Rule::Reformat, Rule::EpochWrap, Rule::WrapScrub]);
}

#[test]
fn a_peer_that_refuses_the_header_is_quoted() {
    let link = Link::new(&Layout::new(Protocol::Signal, 2, 64));
    let echo = library_echo::<_, Small>(link.b, link.a, Config::new());
    let error = link.test(ORDERED, quick_rules(), echo).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Usage);
    let cure = "it speaks only line, and takes 4 slots of 256 B; format the link with `dataflag \
                init --force --protocol line --slots 4 --slot-size 256`";
    assert!(error.to_string().ends_with(cure), "{error}");
}

#[test]
fn a_silent_peer_stalls_once() {
    let report = Link::new(&Small::LAYOUT).test(ORDERED, quick_rules(), || ()).unwrap();
    let outcomes: Vec<_> = report.checks.iter().map(|check| check.outcome).collect();
    assert_eq!(outcomes[0], Outcome::Stalled);
    assert!(outcomes[1..].iter().all(|&outcome| outcome == Outcome::NotRun), "{report}");
}

fn test_peer(bug: Option<Bug>, rules: Vec<Rule>) -> Report {
    let link = Link::new(&Layout::new(Protocol::LINE, 4, 168));
    let guarantees = if bug == Some(Bug::SkipsWash) { UNORDERED } else { ORDERED };
    let mut peer = Peer::new(link.b, link.a, guarantees == UNORDERED, bug);
    link.test(guarantees, rules, move || peer.step()).unwrap()
}

#[test]
fn a_peer_written_from_the_format_alone_passes() {
    let report = test_peer(None, Rule::ALL.to_vec());
    assert_eq!(report.failures().count(), 0, "{report}");
    assert_eq!(ruled_out(&report), [Rule::Wash]);
}

#[test]
fn each_rule_catches_a_seeded_bug_and_no_earlier_rule_does() {
    use Outcome::{Broken, Stalled};
    let seeded = [
        (Bug::WrongSession, Rule::Handshake, Broken),
        (Bug::ReadyAtOnce, Rule::Handshake, Broken),
        (Bug::KeepsClose, Rule::Handshake, Broken),
        (Bug::FlipsBit, Rule::Echo, Broken),
        (Bug::ScrubsOnlyBlock0, Rule::Scrub, Broken),
        (Bug::SkipsLastSlot, Rule::Scrub, Broken),
        (Bug::CreditsAhead, Rule::Echo, Broken),
        (Bug::OwesOddCredit, Rule::Credit, Stalled),
        (Bug::SkipsWash, Rule::Wash, Broken),
        (Bug::ChecksOnlyOuterBlocks, Rule::LateBlocks, Broken),
        (Bug::ForgetsEarlyBlocks, Rule::LateBlocks, Stalled),
        (Bug::ForgetsReversedBlocks, Rule::BlockOrder, Stalled),
        (Bug::TakesAnySlot, Rule::MessageOrder, Broken),
        (Bug::ComparesLengths, Rule::LaterLengths, Stalled),
        (Bug::TakesAnyFlag, Rule::StaleFlags, Broken),
        (Bug::DropsOneLength, Rule::Lengths, Broken),
        (Bug::FearsAllOnes, Rule::Payloads, Stalled),
        (Bug::OverrunsCredit, Rule::WithheldCredit, Broken),
        (Bug::CountsCreditWrites, Rule::BatchedCredit, Stalled),
        (Bug::TakesForeignCredit, Rule::BadCredit, Broken),
        (Bug::TakesCreditAhead, Rule::BadCredit, Broken),
        (Bug::CreditNeverWraps, Rule::CreditWrap, Broken),
        (Bug::KeepsNonce, Rule::Restart, Broken),
        (Bug::DeafAfterReady, Rule::Restart, Stalled),
        (Bug::ReadsHeaderOnce, Rule::Reformat, Broken),
        (Bug::EpochReachesOnes, Rule::EpochWrap, Stalled),
        (Bug::NoScrubAtWrap, Rule::WrapScrub, Broken),
        (Bug::HeedsAnyAbort, Rule::StaleEndings, Broken),
        (Bug::ClosesAtOnce, Rule::Close, Broken),
        (Bug::IgnoresAbort, Rule::Abort, Broken),
        (Bug::TruncatesLength, Rule::BadLength, Broken),
        (Bug::WritesPastRing, Rule::Bounds, Broken),
    ];
    for (bug, rule, outcome) in seeded {
        let rules = if rule == Rule::CreditWrap { Rule::ALL.to_vec() } else { quick_rules() };
        let report = test_peer(Some(bug), rules);
        let first = report.failures().next().map(|check| (check.rule, check.outcome));
        assert_eq!(first, Some((rule, outcome)), "{bug:?}\n{report}");
        assert!(report.to_string().contains(rule.section()));
    }
    for rule in Rule::ALL {
        assert!(seeded.iter().any(|seed| seed.1 == *rule), "no bug is seeded for {rule}");
    }
}

#[test]
fn a_receiver_that_cleans_no_slot_after_attaching_is_caught_on_raw_protocols() {
    for (protocol, rule) in [
        (Protocol::Sentinel, Rule::StaleFlags),
        (Protocol::ChecksumMarkers, Rule::StaleFlags),
        (Protocol::Checksum, Rule::WrapScrub),
        (Protocol::Auto, Rule::WrapScrub),
        (Protocol::LL, Rule::WrapScrub),
    ] {
        let link = Link::new(&Layout::new(protocol, 4, 5000));
        let [inbox, outbox] = [link.b, link.a].map(Stepped::losing_fills_in_session);
        let echo = library_echo::<_, Protocol>(inbox, outbox, Config::new());
        let report = link.test(ORDERED, vec![rule], echo).unwrap();
        assert_eq!(report.failures().count(), 1, "{report}");
    }
}

#[test]
fn every_rule_points_at_a_section_of_the_format() {
    let page = include_str!("../../docs/wire-format.md");
    let anchor = |line: &str| {
        let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        format!("docs/wire-format.md#{}", title.replace([':', '`', ','], ""))
    };
    let anchors: Vec<_> = page.lines().filter(|line| line.starts_with('#')).map(anchor).collect();
    for rule in Rule::ALL {
        assert!(anchors.iter().any(|anchor| anchor == rule.section()), "{rule}");
    }
}

#[test]
fn the_formats_worked_examples_are_true() {
    use dataflag::core::wire::{address, link as wire};
    let page = include_str!("../../docs/wire-format.md");
    let link = Link::new(&Layout::new(Protocol::LINE, 2, 100).with_epochs(32, 5));
    let attach = |inbox, outbox, side, nonce| {
        let config = Config::new().guarantees(ORDERED).entropy(nonce);
        Attach::<Ram<'_>>::split(inbox, outbox, side, config)
    };
    attach(link.a, link.b, Side::A, 0x11).try_connect().unwrap();
    let first = link.b.load(wire::AGREED).unwrap();
    attach(link.b, link.a, Side::B, 0x23).try_connect().unwrap();
    let session = link.a.load(wire::AGREED).unwrap();
    let digest = link::Header::read(&link.a).unwrap().digest();
    for word in [digest, first, session, address::check(0x1_2345_6000, 1024, 7)] {
        assert!(page.contains(&format!("`{word:#010X}`")), "{word:#010X}");
    }
}
