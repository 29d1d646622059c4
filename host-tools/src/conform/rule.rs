//! The rules that are tested, and where the format states them.

use std::fmt;

macro_rules! rules {
    ($($rule:ident $name:literal $section:literal $statement:literal)+) => {
        /// A rule of the wire format. It displays as its name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Rule {
            $(#[doc = $statement] $rule,)+
        }

        impl Rule {
            /// Every rule, in the order of testing.
            pub const ALL: &'static [Self] = &[$(Self::$rule),+];

            /// Its name in reports and on the command line.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$rule => $name),+ }
            }

            /// What it demands of the peer.
            pub const fn statement(self) -> &'static str {
                match self { $(Self::$rule => $statement),+ }
            }

            /// Where the format states it, such as `docs/wire-format.md#handshake`.
            pub const fn section(self) -> &'static str {
                match self { $(Self::$rule => concat!("docs/wire-format.md#", $section)),+ }
            }
        }
    };
}

rules! {
    Handshake "handshake" "handshake"
        "An end answers a greeting, waits for agreement, clears CLOSE and ABORT, and writes READY."
    Echo "echo" "what-the-commands-expect"
        "An echo returns each message once, with the same length and bytes."
    Scrub "scrub" "scrubbing"
        "A receiver scrubs the whole of every slot when it attaches."
    Credit "credit" "messages-and-credit"
        "A receiver gives credit for each message that it has consumed, and for no other."
    Wash "wash" "handshake"
        "Where writes have no order, an end waits for all of its peer's wash before READY."
    LateBlocks "late-blocks" "messages-and-credit"
        "A receiver sees every proof of a message before it delivers all of it or gives credit."
    BlockOrder "block-order" "the-ring"
        "The blocks of a message may arrive in any order."
    MessageOrder "message-order" "messages-and-credit"
        "A receiver delivers messages in order, although a later one may arrive first."
    LaterLengths "later-lengths" "flagged-ll-line-ll128-tff"
        "A receiver takes the length from block 0, and ignores that of later blocks."
    StaleFlags "stale-flags" "messages-and-credit"
        "What a former message left in a slot proves nothing about the next."
    Lengths "lengths" "the-ring"
        "A message may have any length from 0 to the slot size."
    Payloads "payloads" "the-ring"
        "A payload may hold anything: zeros, all ones, the sentinel, or its own epoch."
    WithheldCredit "withheld-credit" "messages-and-credit"
        "A sender is never more than `slots` messages ahead of its credit."
    BatchedCredit "batched-credit" "messages-and-credit"
        "One write of credit may cover several messages."
    BadCredit "bad-credit" "messages-and-credit"
        "A sender ignores credit of another session, and credit for messages that it never sent."
    CreditWrap "credit-wrap" "messages-and-credit"
        "The count in a credit wraps at 65,536."
    Restart "restart" "handshake"
        "An end follows a peer that restarts at any step, and takes a new nonce after a session."
    Reformat "reformat" "handshake"
        "An end that is attaching starts again when the header changes."
    EpochWrap "epoch-wrap" "messages-and-credit"
        "The epoch after the last of a cycle is 1."
    WrapScrub "wrap-scrub" "scrubbing"
        "A receiver scrubs a slot whose next message falls in the next cycle of epochs."
    StaleEndings "stale-endings" "the-end-of-a-session"
        "An end ignores a CLOSE or ABORT that is not of its session."
    Close "close" "the-end-of-a-session"
        "A stream ends only when the count in CLOSE equals the messages consumed."
    Abort "abort" "the-end-of-a-session"
        "An end stops writing after its peer's ABORT, and can then attach again."
    BadLength "bad-length" "the-end-of-a-session"
        "A message longer than the slot size is neither delivered nor given credit."
    Bounds "bounds" "inboxes"
        "An end writes neither its peer's header and control block, nor past the end of the ring."
}

impl Rule {
    /// Whether every later test relies on it, and would only repeat its failure.
    pub(super) const fn is_basic(self) -> bool {
        matches!(self, Self::Handshake | Self::Echo | Self::Scrub | Self::Credit)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
