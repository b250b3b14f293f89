#include "tests/apps/serve/harness.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <boost/json.hpp>
#include <catch2/catch.hpp>
#include <csignal>
#include <fstream>

#include "apps/common/files.hpp"

namespace troupe::test {
namespace {

constexpr std::chrono::seconds patience{60};

}  // namespace

std::string Reply::field(const std::string& name) const {
  const size_t at = head.find("\r\n" + name + ": ");
  if (at == std::string::npos) return {};
  const size_t start = at + name.size() + 4;
  return head.substr(start, head.find('\r', start) - start);
}

boost::json::value Reply::json() const {
  const std::string length = field("Inference-Header-Content-Length");
  boost::json::error_code ignored;
  return boost::json::parse(body.substr(0, length.empty() ? body.size() : std::stoul(length)),
                            ignored);
}

std::string Reply::at(std::string_view pointer) const {
  const boost::json::value root = json();
  boost::json::error_code error;
  const boost::json::value* found = root.find_pointer(pointer, error);
  if (found == nullptr) return "nothing there in " + body;
  return found->is_string() ? std::string(found->get_string()) : boost::json::serialize(*found);
}

std::string http_post(const std::string& path, const std::string& body, const std::string& fields) {
  return fmt::format("POST {} HTTP/1.1\r\nContent-Length: {}\r\n{}\r\n{}", path, body.size(),
                     fields, body);
}

Client::Client(uint16_t port) : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const timeval limit{patience.count(), 0};
  setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  // If this fails, so does `receive`.
  static_cast<void>(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) ==
                    0);
}

Client::~Client() { close(socket_); }

Client& Client::send(std::string_view bytes) {
  ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  return *this;
}

bool Client::read_more() {
  char block[1 << 16];
  const ssize_t size = recv(socket_, block, sizeof block, 0);
  if (size > 0) received_.append(block, static_cast<size_t>(size));
  return size > 0;
}

Reply Client::receive() {
  size_t end = 0;
  while ((end = received_.find("\r\n\r\n")) == std::string::npos) {
    if (!read_more()) return {};
  }
  Reply reply{.status = std::stoi(received_.substr(9, 3)), .head = received_.substr(0, end + 4)};
  const size_t length = std::stoul("0" + reply.field("Content-Length"));
  while (received_.size() < reply.head.size() + length) {
    if (!read_more()) return {.head = reply.head};
  }
  reply.body = received_.substr(reply.head.size(), length);
  received_.erase(0, reply.head.size() + length);
  return reply;
}

ServerProcess::ServerProcess(const std::filesystem::path& models, std::vector<std::string> flags,
                             uint16_t wanted_port) {
  flags.insert(flags.begin(), {binary_folder() / "troupe-serve", models, "--host", "127.0.0.1",
                               "--port", std::to_string(wanted_port), "--threads", "2"});
  std::vector<char*> arguments(flags.size() + 1);
  std::ranges::transform(flags, arguments.begin(), [](std::string& flag) { return flag.data(); });
  const int log_file = open((scratch_ / "log").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  int output[2];
  REQUIRE(pipe2(output, O_CLOEXEC) == 0);
  pid_ = fork();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output[1], STDOUT_FILENO);
    dup2(log_file, STDERR_FILENO);
    execv(arguments[0], arguments.data());
    _exit(127);
  }
  close(log_file);
  close(output[1]);
  std::string line;
  for (char c = 0; read(output[0], &c, 1) == 1 && c != '\n';) line += c;
  close(output[0]);
  INFO(log());
  REQUIRE_THAT(line, Catch::Contains("127.0.0.1:"));
  port = static_cast<uint16_t>(std::stoi(line.substr(line.rfind(':') + 1)));
}

ServerProcess::~ServerProcess() {
  if (pid_ == 0) return;
  terminate();
  const int status = wait();
  INFO(log());
  CHECK(status == 0);
}

void ServerProcess::signal(int number) const { kill(pid_, number); }

void ServerProcess::terminate() {
  if (!std::exchange(terminated_, true)) kill(pid_, SIGTERM);
}

int ServerProcess::wait() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

Reply ServerProcess::get(const std::string& path, const std::string& fields) const {
  return Client(port).send(fmt::format("GET {} HTTP/1.1\r\n{}\r\n", path, fields)).receive();
}

Reply ServerProcess::post(const std::string& path, const std::string& body,
                          const std::string& fields) const {
  return Client(port).send(http_post(path, body, fields)).receive();
}

Reply ServerProcess::infer(const std::string& model, const std::string& body) const {
  return post("/v2/models/" + model + "/infer", body);
}

double ServerProcess::metric(const std::string& series) const {
  const std::string text = get("/metrics").body;
  const size_t at = text.find('\n' + series);
  return at == std::string::npos ? -1 : std::stod(text.substr(text.find(' ', at)));
}

void ServerProcess::await(const std::string& series, double value) const {
  const auto give_up = Deadline::clock::now() + patience;
  while (metric(series) != value) {
    if (Deadline::clock::now() > give_up)
      FAIL(series << " is " << metric(series) << ", not " << value);
  }
}

size_t ServerProcess::resident_bytes() const {
  size_t pages = 0;
  std::ifstream(fmt::format("/proc/{}/statm", pid_)) >> pages >> pages;
  return pages * static_cast<size_t>(getpagesize());
}

std::string ServerProcess::log() const { return read_file(scratch_ / "log"); }

std::string scaling_model(float factor) {
  return onnx_bytes("(float[n] x) => (float[n] y) { y = Mul(x, factor) }",
                    {{"factor", Tensor::scalar(factor)}});
}

std::string counting_model() {
  return onnx_bytes(R"((float[1] x, int64 n) => (float[1] y) {
      y = Loop(n, yes, x) <body = b (int64 i, bool c, float[1] v) => (bool c, float[1] next) { next = Add(v, one) }> })",
                    {{"yes", Tensor::scalar(true)}, {"one", Tensor::scalar(1.0F)}});
}

std::string x_request(const std::vector<float>& x, const std::string& extra) {
  return fmt::format(
      R"({{"inputs":[{{"name":"x","datatype":"FP32","shape":[{}],"data":[{}]}}]{}}})", x.size(),
      fmt::join(x, ","), extra);
}

std::string count_request(int64_t n, const std::string& extra) {
  return fmt::format(R"({{"inputs":[{{"name":"x","datatype":"FP32","shape":[1],"data":[0]}},)"
                     R"({{"name":"n","datatype":"INT64","shape":[1],"data":[{}]}}]{}}})",
                     n, extra);
}

}  // namespace troupe::test
