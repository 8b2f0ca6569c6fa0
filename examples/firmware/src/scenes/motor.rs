//! Fencing: a controller passes its own check and is then replaced, with its command in transit.

use board::{Interrupt, InterruptCell, check, say};
use tidegate::fencing::{ClaimError, EnvironmentId, Fenced, Token};
use tidegate::fixed::{Broker, Fence};

use super::{ms, pause};

// Numbered, since `from_name` would hash at run time.
const MOTOR: EnvironmentId = EnvironmentId::new(1).unwrap();
const PUMP: EnvironmentId = EnvironmentId::new(2).unwrap();

static BROKER: Broker<1> = Broker::new();
static SPEED: Fence<u16> = Fence::new(MOTOR, 0);

static IN_TRANSIT: InterruptCell<Option<(Token, u16)>> = InterruptCell::new(None);
static FENCED: InterruptCell<u8> = InterruptCell::new(0);

#[unsafe(no_mangle)]
extern "C" fn COMMAND() {
    let (token, wanted) = IN_TRANSIT.replace(None).unwrap();
    if let Err(Fenced::Superseded { .. }) = SPEED.apply(token, |speed| *speed = wanted) {
        FENCED.update(|count| count + 1);
    }
}

/// Sends a command, which arrives 2 ms later, if `token` is still the current one.
fn send(token: Token, speed: u16) -> Result<(), Fenced> {
    let authority = BROKER.authorize(token)?;
    IN_TRANSIT.replace(Some((authority.token(), speed)));
    Interrupt::Command.raise_in(2);
    Ok(())
}

/// The speed, once a command in transit has arrived.
async fn speed() -> u16 {
    pause(ms(4)).await;
    SPEED.read(|speed| *speed)
}

pub async fn run() {
    let old = BROKER.register(MOTOR).unwrap();
    check!(matches!(
        BROKER.register(PUMP),
        Err(ClaimError::TableFull { capacity: 1 })
    ));
    check!(send(old, 100).is_ok() && speed().await == 100);

    check!(send(old, 9_000).is_ok());
    let new = BROKER.replace(MOTOR).unwrap();
    check!(SPEED.raise(new).is_ok());
    check!(speed().await == 100 && FENCED.get() == 1);

    check!(matches!(send(old, 9_000), Err(Fenced::Superseded { .. })));
    check!(send(new, 200).is_ok() && speed().await == 200);
    say!("motor: a command from the old generation was fenced\n");
}
