//! Stands in for `oauth` in a build without that feature. The configuration refuses whatever would make a login or a
//! gate, so their types have no values, and the compiler drops the code that handles them.

#[path = "../oauth/commit.rs"]
mod commit;
#[path = "../oauth/host.rs"]
mod host;
#[path = "../oauth/reception.rs"]
pub mod reception;
#[path = "../oauth/gate/terms.rs"]
mod terms;

use crate::base::Time;
use crate::base::budget::Budget;
use crate::config::identity::Identity;
use crate::config::model::Config;
use crate::config::oauth::{LoginCommand, OAuthConfig};
use crate::config::remote::RemoteConfig;
use crate::fetch::challenge::Denial;
use crate::fetch::fetched::Fetched;
use crate::fetch::request::Request;
use std::convert::Infallible;
use std::rc::Rc;

pub use host::{Host, Onlooker};

macro_rules! never_called {
    ($($name:ident($($input:ty),*) $(-> $output:ty)?;)*) => {
        $(pub fn $name(&self $(, _: $input)*) $(-> $output)? { match self.never {} })*
    };
}

pub struct Login {
    never: Infallible,
}

pub enum Authorization {
    With(Option<Rc<str>>),
    Wait,
    Refused(String),
}

pub enum LoginAction {
    Fetch(Request),
    Commit(commit::Commit),
    Settled(Result<bool, String>),
    NewAccount,
}

impl Login {
    pub fn new(_: Rc<RemoteConfig>, _: Rc<OAuthConfig>, _: Option<Rc<Identity>>, _: Onlooker, _: &Budget) -> Self {
        unreachable!("no remote has a login in this build")
    }

    never_called! {
        remote() -> &Rc<RemoteConfig>;
        poll_action() -> Option<LoginAction>;
        is_for(Option<&Rc<Identity>>) -> bool;
        handle_committed(std::io::Result<()>);
        due() -> Option<Time>;
        is_busy() -> bool;
        is_spending() -> bool;
        awaits_redirect() -> bool;
        account() -> Option<&str>;
        follow_store() -> bool;
        access(&mut dyn Host) -> Authorization;
        run(LoginCommand, &mut dyn Host);
        handle_denial(Denial, &mut dyn Host);
        handle_fetched(Result<Fetched, String>, &mut dyn Host);
        handle_timeout(&mut dyn Host);
        handle_redirect(&str, &mut dyn Host) -> reception::Reception;
    }
}

pub mod gate {
    pub use super::terms::{Clock, GateFetch, Rejection};
    use super::*;

    pub struct Gate {
        pub clock: Clock,
        never: Infallible,
    }

    impl Gate {
        pub fn new(_: Rc<Config>, _: &Budget) -> Self {
            unreachable!("no caller logs in to this build")
        }

        never_called! {
            follow(&Rc<Config>);
            identify(&str, &str) -> Result<Rc<Identity>, Rejection>;
            challenge(&str) -> String;
            serve(&pages::PageRequest, &[u8]) -> pages::Reply;
            must_wait_for(&pages::PageRequest) -> bool;
            end_of(&str, &Identity) -> Option<Time>;
            end_of_all(&Identity) -> Option<Time>;
            jwt_of(&Identity, u64) -> Option<Rc<str>>;
            is_on(GateFetch) -> bool;
            poll_fetch() -> Option<(GateFetch, Request)>;
            handle_fetched(GateFetch, Result<Fetched, String>, Time);
        }
    }

    pub mod pages {
        use super::*;

        pub struct OAuthPage {
            never: Infallible,
        }

        pub struct PageRequest {
            pub page: OAuthPage,
            pub is_post: bool,
            pub query: String,
            pub authorization: Option<String>,
        }

        pub struct Reply {
            pub status: u16,
            pub content_type: &'static str,
            pub headers: String,
            pub retry_after: u8,
            pub body: String,
        }

        impl OAuthPage {
            pub fn at(_: &Config, _: &str) -> Option<Self> {
                None
            }

            never_called! {
                methods() -> &'static str;
                is_for_scripts() -> bool;
            }
        }
    }
}
