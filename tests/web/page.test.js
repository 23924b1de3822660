// Tests the management page in a browser, against a real broker; a module per topic.

// The basics come first, since they start from an empty broker.
import "./basics.js";
import "./messages.js";
import "./exactness.js";
import "./incidents.js";
import "./administration.js";
import "./deployments.js";
import "./cluster.js";
