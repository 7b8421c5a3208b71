# relay.py for images without Python. It needs only perl-base, which Debian and Ubuntu always have.
use strict;
use IO::Socket::INET;
use IO::Socket::UNIX;
use Socket qw(IPPROTO_TCP TCP_NODELAY SHUT_RDWR);

sub pump {
    my ($source, $target) = @_;
    while (sysread $source, my $data, 65536) { print {$target} $data or last }
    shutdown $target, SHUT_RDWR;
    exit;
}

my $listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 1024) or die "$!\n";
syswrite STDOUT, $listener->sockport . "\n";
exit if fork;
open STDOUT, ">", "/dev/null";
open STDERR, ">", "/dev/null";
$SIG{CHLD} = $SIG{PIPE} = "IGNORE";
while (1) {
    my $program = $listener->accept or next;
    next if fork // 1;
    $program->setsockopt(IPPROTO_TCP, TCP_NODELAY, 1);
    my $gateway = IO::Socket::UNIX->new(Peer => "gateway.sock") or exit;
    fork ? pump($gateway, $program) : pump($program, $gateway);
}
