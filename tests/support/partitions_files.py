"""Partitions files as administrators write them. Our reader and real OpenSM are both tried on each."""

PORT = "0x946dae0300100080"  # in the simulator's sample fabric
CLOSED = "Default=0x7fff, ipoib : ALL=limited, SELF=full ;\n"

SOUND = {
    "plain": CLOSED,
    "no final newline": CLOSED.rstrip(),
    "a last comment with no newline": f"{CLOSED}# the end",
    "any bytes in a comment": f"# caf\xe9 \xe2\x80\x94 \x85\x0c\r\n{CLOSED}",
    "no default": f"storage=0x20 : {PORT}=full ;\n",
    "over several lines": f"{CLOSED}\n\tstorage = 0x8020 , ipoib, mtu=5 :\n  # ours\n  {PORT} = full ,\n  SELF ;\n",
    "GUIDs with leading zeros": f"{CLOSED}a=0x20 : 0x0000000000100001, 0x2c90300001234 ;\n",
    "two on a line": f"a=32,defmember=full:{PORT};b=0x21,indx0:ALL_CAS=limi,ALL_SWITCHES=full;\n",
    "a key for a name, and no members": f"{CLOSED}0x20 : ;\n",
    "the last membership wins": f"a=0x20 : {PORT}=full ;\nb=0x20 : ALL=limited ;\nc=0x7fff : {PORT}=both ;\n",
    "multicast groups": "Default=0x7fff,ipoib:\n  mgid=ff12:401b::0707,sl=1 # IPv4\n  mgid=ff12::1\n  ALL=limited;\n",
}

REJECTED = {
    "empty": "",
    "only comments": "# nothing\n",
    "an include": f"{CLOSED}include more.conf\n",
    "a semicolon alone": f"{CLOSED}a=0x20 :\n  {PORT}=full\n;\n",
    "CR LF": CLOSED.replace("\n", "\r\n"),
    "a missing semicolon": f"{CLOSED}a=0x20 : {PORT}=full\nb=0x21 : ALL ;\n",
    "a GUID without 0x": f"{CLOSED}a=0x20 : {PORT[2:]} ;\n",
    "a key that is no number": f"{CLOSED}a=0xzz : ALL ;\n",
    "a long line": f"{CLOSED}a=0x20 : {', '.join([PORT] * 600)} ;\n",
    "a byte-order mark before a comment": f"\xef\xbb\xbf# saved on Windows\n{CLOSED}",
}

# The mistake is on line 2 of each.
MISLEADING = {
    "index0": f"{CLOSED}a=0x20,index0 : {PORT}=full ;\n",
    "a misspelt membership": f"{CLOSED}a=0x20 : {PORT}=fulll ;\n",
    "an empty membership, which means full": f"{CLOSED}a=0x7fff : ALL= ;\n",
    "a GUID cut short": f"{CLOSED}a=0x20 : {PORT[:10]} ;\n",
    "no PKey": f"{CLOSED}storage : ALL=full ;\n",
    "a PKey of 17 bits": f"{CLOSED}a=0x10101 : {PORT} ;\n",
    "a missing comma": f"{CLOSED}a=0x20 : {PORT}=full {PORT}=full ;\n",
    "never ended": f"{CLOSED}a=0x20 : {PORT}=full\n",
}
