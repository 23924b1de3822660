// Lists the bindings.

import { FROM, identify, KIND, MATCH, TO } from "../binding.js";
import { listing, VHOST_COLUMN, within } from "../listing.js";

export function bindings() {
  return listing("Bindings", within("bindings"), [FROM, TO, KIND, VHOST_COLUMN, ...MATCH], {
    identify,
  });
}
