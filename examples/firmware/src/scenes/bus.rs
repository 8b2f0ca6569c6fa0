//! Admission: two clients share a bus by weight. An interrupt releases each permit.

use board::{Interrupt, InterruptCell, check, print_number, say};
use embassy_executor::Spawner;
use tidegate::admission::{Refusal, StaticPolicy};
use tidegate::checked;
use tidegate::fixed::{Admission, Permit};

use super::{ms, pause};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Client {
    Motor,
    Logger,
}

/// Weights decide between clients that have work queued, so each keeps two requests going.
const LANES: usize = 4;
const TRANSFERS: usize = 40;

static BUS: Admission<Client, 2, LANES> = Admission::new(checked!(
    StaticPolicy::builder(1)
        .weights(&[(Client::Motor, 3)])
        .build()
));

/// The permit of the transfer under way.
static ON_THE_WIRE: InterruptCell<Option<Permit<'static, Client, 2, LANES>>> =
    InterruptCell::new(None);
static SENT: [InterruptCell<usize>; 2] = [const { InterruptCell::new(0) }; 2];
static LANES_CLOSED: InterruptCell<usize> = InterruptCell::new(0);

fn sent(client: Client) -> usize {
    SENT[client as usize].get()
}

#[unsafe(no_mangle)]
extern "C" fn TRANSFER_DONE() {
    if sent(Client::Motor) + sent(Client::Logger) == TRANSFERS {
        BUS.close();
    }
    drop(ON_THE_WIRE.replace(None));
}

#[embassy_executor::task(pool_size = LANES)]
async fn lane(client: Client) {
    loop {
        match BUS.acquire(&client).await {
            Ok(permit) => check!(ON_THE_WIRE.replace(Some(permit)).is_none()),
            Err(refusal) => break check!(matches!(refusal, Refusal::Closed)),
        }
        SENT[client as usize].update(|count| count + 1);
        Interrupt::TransferDone.raise_in(1);
    }
    LANES_CLOSED.update(|count| count + 1);
}

pub async fn run(spawner: Spawner) {
    // Hold the bus until every lane has queued. That fills the waiter table.
    let held = BUS.acquire(&Client::Logger).await;
    for _ in 0..LANES / 2 {
        spawner.spawn(lane(Client::Motor).unwrap());
        spawner.spawn(lane(Client::Logger).unwrap());
    }
    pause(ms(3)).await;
    check!(BUS.load().queued == LANES);
    check!(matches!(
        BUS.acquire(&Client::Motor).await,
        Err(Refusal::TableFull(_))
    ));
    drop(held);

    pause(ms(3 * TRANSFERS as u64)).await;
    check!(sent(Client::Motor) == 30 && sent(Client::Logger) == 10);
    check!(LANES_CLOSED.get() == LANES && BUS.load().in_flight == 0);
    say!("bus: weights 3 and 1 got ");
    print_number(sent(Client::Motor));
    say!(" and ");
    print_number(sent(Client::Logger));
    say!(" transfers\n");
}
