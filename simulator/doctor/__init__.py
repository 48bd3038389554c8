"""`doctor`: what breaks Services on the node that it runs on. It needs neither scapy nor rich."""
