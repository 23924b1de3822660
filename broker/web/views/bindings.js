// Lists the bindings.

import { FROM, identify, KIND, MATCH } from "../binding.js";
import { listing, VHOST_COLUMN, within } from "../listing.js";
import { placedLink } from "../topology.js";

/** @type {typeof FROM} */
const PLACED_TO = {
  label: "To",
  cell: (b) => placedLink(b.destination_type, { vhost: b.vhost, name: b.destination }),
};

export function bindings() {
  return listing("Bindings", within("bindings"), [FROM, PLACED_TO, KIND, VHOST_COLUMN, ...MATCH], {
    identify,
  });
}
