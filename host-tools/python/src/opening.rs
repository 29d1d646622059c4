//! How to open a link. Another thread can close an opening, which ends its wait for the peer.

use crate::error::{exception, usage};
use crate::halves::{End, Timeout};
use crate::{gpu, guarded::Guarded, parse, window::Window};
use dataflag::core::{Error as CoreError, HeaderError, link::Header};
use dataflag::inspect::Inspector;
use dataflag::window::net::{self, Address};
use dataflag::window::{
    Access, AnyWindow, Guarantees, Memory, OpenOptions, Order, Spec, Window as _,
};
use dataflag::{Config, Error, ErrorKind, Options, Result, Side};
use pyo3::prelude::*;

/// Where an inbox lies.
enum Place {
    Named(Spec),
    Open { memory: AnyWindow, name: String },
}

impl Place {
    fn new(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let Ok(window) = object.cast::<Window>() else {
            return parse::spec(object).map(Self::Named);
        };
        Ok(Self::Open {
            memory: window.get().memory(object.py())?,
            name: window.get().name.clone(),
        })
    }

    fn name(&self) -> String {
        match self {
            Self::Named(spec) => spec.to_string(),
            Self::Open { name, .. } => name.clone(),
        }
    }

    fn open(&self, beside: Option<&AnyWindow>) -> Result<AnyWindow> {
        match (self, beside) {
            (Self::Open { memory, .. }, _) => Ok(memory.clone()),
            (Self::Named(spec), None) => AnyWindow::open(spec, &OpenOptions::new()),
            (Self::Named(spec), Some(first)) => first.open_beside(spec, &OpenOptions::new()),
        }
    }
}

struct Plan {
    place: Place,
    peer_place: Option<Place>,
    side: Side,
    options: Options,
    atomic: Option<usize>,
    order: Option<Order>,
    provider: Option<String>,
    secret: Option<String>,
    kernel: Option<String>,
    threads: u32,
}

#[pyclass(frozen, module = "dataflag._native")]
pub(crate) struct Opening {
    plan: Guarded<Plan>,
    pub(crate) name: String,
    pub(crate) timeout: Timeout,
}

impl Opening {
    /// Waits for the peer.
    pub(crate) fn connect(&self, py: Python<'_>) -> PyResult<End> {
        self.plan.run(py, |plan| plan.connect())
    }
}

#[pymethods]
impl Opening {
    #[new]
    #[pyo3(signature = (
        window, side, *, timeout=None, protocol=None, slots=None, slot_size=None, wait="auto",
        peer_window=None, atomic=None, order=None, force_unsound=false, provider=None, secret=None,
        kernel=None, threads=32,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn new(
        window: &Bound<'_, PyAny>,
        side: &str,
        timeout: Option<f64>,
        protocol: Option<&str>,
        slots: Option<usize>,
        slot_size: Option<usize>,
        wait: &str,
        peer_window: Option<&Bound<'_, PyAny>>,
        atomic: Option<usize>,
        order: Option<&str>,
        force_unsound: bool,
        provider: Option<String>,
        secret: Option<String>,
        kernel: Option<String>,
        threads: u32,
    ) -> PyResult<Self> {
        let timeout = parse::timeout(timeout)?;
        let protocol = protocol.map(|name| parse::named("protocol", name)).transpose()?;
        let mut options = Options::new().wait(parse::wait_policy(wait)?);
        options = timeout.into_iter().fold(options, Options::timeout);
        options = protocol.into_iter().fold(options, Options::protocol);
        options = slots.into_iter().fold(options, Options::slots);
        options = slot_size.into_iter().fold(options, Options::slot_size);
        if force_unsound {
            options = options.configure(Config::force_unsound);
        }
        if let Some(atomic) = atomic {
            Guarantees::try_new(atomic, Order::None).map_err(exception)?;
        }
        let orders = Order::ALL.map(|order| (order.name(), order));
        let plan = Plan {
            place: Place::new(window)?,
            peer_place: peer_window.map(Place::new).transpose()?,
            side: parse::choice("side", side, &[("a", Side::A), ("b", Side::B)])?,
            options,
            atomic,
            order: order.map(|name| parse::choice("order", name, &orders)).transpose()?,
            provider,
            secret,
            kernel,
            threads,
        };
        plan.check()?;
        Ok(Self { name: plan.place.name(), plan: Guarded::new("link", plan), timeout })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.plan.discard(py)
    }
}

impl Plan {
    /// Refuses options that the window would ignore.
    fn check(&self) -> PyResult<()> {
        let is_net = matches!(self.place, Place::Named(Spec::Net(_)));
        let is_gpu = matches!(self.place, Place::Named(Spec::Cuda(_)));
        Err(usage(if !is_net && (self.provider.is_some() || self.secret.is_some()) {
            "provider and secret need a net:HOST:PORT window"
        } else if is_gpu != self.kernel.is_some() {
            "a cuda:N window and kernel=SOURCE go together"
        } else if is_gpu && self.side != Side::A {
            "the kernel is side b of a cuda:N window"
        } else if (is_net || is_gpu) && self.peer_place.is_some() {
            "a net: or cuda: window takes no peer_window"
        } else {
            return Ok(());
        }))
    }

    fn connect(&self) -> Result<End> {
        match (&self.place, &self.kernel) {
            (Place::Named(Spec::Cuda(gpu)), Some(source)) => {
                let guarantees = self.guarantees(dataflag::cuda::GUARANTEES);
                return gpu::serve(*gpu, source, self.threads, self.options.layout(), guarantees);
            }
            (Place::Named(Spec::Net(address)), _) => {
                let address = with_keys(address, &self.provider, &self.secret);
                let (inbox, peer) = self.assuming(net::GUARANTEES).meet(&address, self.side)?;
                return self.attach(AnyWindow::Net(inbox), Some(AnyWindow::Net(peer)));
            }
            (Place::Named(Spec::Path(path)), _) if self.peer_place.is_none() => {
                self.assuming(Memory::<0>::new().window().guarantees()).create(path)?;
            }
            _ => {}
        }
        let inbox = self.place.open(None)?;
        self.check_header(&inbox)?;
        let peer = self.peer_place.as_ref().map(|place| place.open(Some(&inbox))).transpose()?;
        self.attach(inbox, peer)
    }

    fn attach(&self, inbox: AnyWindow, peer: Option<AnyWindow>) -> Result<End> {
        let inbound = self.guarantees(inbox.guarantees());
        let outbound = self.guarantees(peer.as_ref().unwrap_or(&inbox).guarantees());
        let options =
            self.options.clone().configure(|config| config.inbound(inbound).outbound(outbound));
        let mut attaching = match peer {
            Some(peer) => options.attach_split(inbox, peer, self.side),
            None => options.attach(inbox, self.side),
        }?;
        Ok(End::new(attaching.connect()?, ()))
    }

    /// Refuses a dump, and memory that is no link, unless it is blank and firmware may yet format it.
    fn check_header(&self, inbox: &AnyWindow) -> Result<()> {
        let refuse = |why: &dyn std::fmt::Display| {
            Err(Error::new(ErrorKind::Io, format!("{}: {why}", self.place.name())))
        };
        if matches!(inbox, AnyWindow::File(_)) && Inspector::new(inbox.clone()).is_dump()? {
            return refuse(&"this is a dump, not a live link");
        }
        let is_split = self.peer_place.is_some();
        match if is_split { Header::read(inbox) } else { Header::read_link(inbox) } {
            Ok(_) | Err(CoreError::Header(HeaderError::Zeros)) => Ok(()),
            Err(CoreError::Header(why @ HeaderError::Ones))
                if !matches!(inbox, AnyWindow::File(_)) =>
            {
                Err(Error::new(ErrorKind::Peer, format!("{}: {why}", self.place.name())))
            }
            Err(CoreError::Header(why)) => refuse(&why),
            Err(error) => Err(error.into()),
        }
    }

    fn assuming(&self, default: Guarantees) -> Options {
        self.options.clone().configure(|config| config.guarantees(self.guarantees(default)))
    }

    /// A window's `default` guarantees, with what the user overrides.
    fn guarantees(&self, default: Guarantees) -> Guarantees {
        // A window that stores single words makes nothing wider atomic.
        let atomic = self.atomic.filter(|_| default.access() != Access::Word);
        Guarantees::new(atomic.unwrap_or(default.atomic()), self.order.unwrap_or(default.order()))
    }
}

/// `address`, with the provider and the secret that the user gave.
pub(crate) fn with_keys(
    address: &Address,
    provider: &Option<String>,
    secret: &Option<String>,
) -> Address {
    let address = provider.iter().fold(address.clone(), Address::provider);
    secret.iter().fold(address, Address::secret)
}
