//! The signals that control a gateway.

use std::io;

cfg_select! {
    unix => {
        use tokio::signal::unix::{Signal, SignalKind, signal};

        /// SIGTERM and SIGINT.
        pub struct ShutdownSignals(Signal, Signal);

        impl ShutdownSignals {
            pub fn install() -> io::Result<Self> {
                Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
            }
        }

        /// SIGHUP.
        pub struct ReloadSignal(Signal);

        impl ReloadSignal {
            pub fn install() -> io::Result<Self> {
                signal(SignalKind::hangup()).map(Self)
            }

            pub async fn wait_for_signal(&mut self) {
                self.0.recv().await;
            }
        }
    }
    windows => {
        use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};

        /// Ctrl-Break and Ctrl-C.
        pub struct ShutdownSignals(CtrlBreak, CtrlC);

        impl ShutdownSignals {
            pub fn install() -> io::Result<Self> {
                Ok(Self(ctrl_break()?, ctrl_c()?))
            }
        }

        /// Windows has no SIGHUP.
        pub struct ReloadSignal;

        impl ReloadSignal {
            pub fn install() -> io::Result<Self> {
                Ok(Self)
            }

            pub async fn wait_for_signal(&mut self) {
                std::future::pending().await
            }
        }
    }
}

impl ShutdownSignals {
    pub async fn wait_for_signal(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
