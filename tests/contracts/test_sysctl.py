import errno

from tests.support.errors import refused


def test_a_written_value_is_read_back(kernel):
    name = "net.ipv4.conf.all.route_localnet"
    for value in (1, 0):
        kernel.sysctls.write(name, value)
        assert kernel.sysctls.read(name) == value


def test_an_unknown_parameter_is_not_found(kernel):
    with refused(errno.ENOENT):
        kernel.sysctls.read("net.ipv4.no_such_thing")
    with refused(errno.ENOENT):
        kernel.sysctls.write("net.ipv4.no_such_thing", 1)
